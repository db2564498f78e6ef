"""How much room cold items get in the frozen protocol.

One offset is added to every cold score. An offset means nothing from one model to the next, so
it is described by its *level*: the share of slots that cold items then take in the lists of a
calibration sample of recent training histories. Later histories hold cold items themselves, and
draw more of them than that sample did, so a list's cold items are capped at twice the level.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thaw_core.ranking.topk import NO_ITEM, TopK
from thaw_core.settings import LIST_LENGTH, Exposure

LEVELS = (0.0, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1.0)
CAP_IN_LEVELS = 2
WARM_LOSS = 0.1
"""The share of warm recall that is given up to raise cold items, if the user sets no limit."""


@dataclass(frozen=True)
class Boost:
    """How cold items' scores are raised. By default they are not."""

    offset: float = 0.0
    """Infinite to put every cold item first."""
    cap: int = LIST_LENGTH
    """Cold items past this many are listed only if the warm ones run out."""


class ExposureReranker:
    """Merges each query's warm and cold shortlists into the top K of the whole catalog."""

    def __init__(self, warm: TopK, cold: TopK) -> None:
        self.k = warm.items.shape[1]
        items = np.hstack([warm.items, cold.items])
        self.columns = np.argsort(items, axis=1, kind="stable")  # catalog order settles ties
        self.items = np.take_along_axis(items, self.columns, axis=1)
        self.scores = np.take_along_axis(np.hstack([warm.scores, cold.scores]), self.columns, 1)
        self.is_cold = (self.columns >= self.k) & (self.items != NO_ITEM)

    def lists(self, boost: Boost) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """[Q, K] items, best first, and which of them are cold."""
        order, _ = self._order(boost)
        return np.take_along_axis(self.items, order, 1), np.take_along_axis(self.is_cold, order, 1)

    def scored(self, boost: Boost) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        """The same items, and their scores with the boost."""
        order, raised = self._order(boost)
        return np.take_along_axis(self.items, order, 1), np.take_along_axis(raised, order, 1)

    def _order(self, boost: Boost) -> tuple[NDArray, NDArray[np.float64]]:
        offset, is_over_cap = boost.offset, self.columns >= self.k + boost.cap
        tiers = np.select([self.items == NO_ITEM, is_over_cap], [3, 2], 1)
        raised = self.scores.astype(np.float64)
        if math.isinf(offset):  # adding it would lose the cold items' own order
            tiers[self.is_cold & (tiers == 1)] = 0
        else:
            raised += offset * self.is_cold
        return np.lexsort((-raised, tiers.astype(np.int8)), axis=1)[:, : self.k], raised


def cold_counts(warm: TopK, cold: TopK, boost: Boost) -> NDArray[np.int64]:
    """How many cold items each of `ExposureReranker`'s lists holds, found without merging.

    The j-th cold item is listed if it passes the j-th warm item from the end, or there is none.
    """
    rivals, to_pass = warm.items[:, ::-1], warm.scores[:, ::-1][:, : boost.cap]
    with np.errstate(invalid="ignore"):  # an infinite offset on a missing item
        raised = cold.scores[:, : boost.cap].astype(np.float64) + boost.offset
    is_earlier = cold.items[:, : boost.cap] < rivals[:, : boost.cap]
    is_listed = rivals == NO_ITEM
    is_listed[:, : boost.cap] |= (raised > to_pass) | ((raised == to_pass) & is_earlier)
    return np.count_nonzero(is_listed & (cold.items != NO_ITEM), axis=1)


def cap_for(level: float, k: int) -> int:
    return min(k, math.ceil(round(CAP_IN_LEVELS * level * k, 6)))


def boost_for(level: float, warm: TopK, cold: TopK) -> Boost:
    """The boost at which cold items take this share of the slots of these lists."""
    k = warm.items.shape[1]
    cap = cap_for(level, k)
    with np.errstate(invalid="ignore"):
        # The j-th cold item enters a list when it passes the j-th warm item from the end.
        entries = (warm.scores[:, ::-1].astype(np.float64) - cold.scores)[:, :cap]
    slots = np.minimum((np.hstack([warm.items, cold.items]) != NO_ITEM).sum(axis=1), k)
    wanted = round(level * slots.sum()) - int(np.isneginf(entries).sum())
    contested = np.sort(entries[np.isfinite(entries)])
    if level == 1:
        return Boost(math.inf, cap)
    if not len(contested):  # every list has room for every item
        return Boost(0.0, cap)
    edges = np.concatenate([[contested[0] - 1e-3], contested, [contested[-1] + 1e-3]])
    wanted = min(max(wanted, 0), len(contested))
    return Boost(float(edges[wanted] + edges[wanted + 1]) / 2, cap)


@dataclass(frozen=True)
class ExposurePoint:
    """The share of cold slots and the warm recall at one level of exposure."""

    level: float
    cold_share: float
    warm_recall: float | None


def choose_level(curve: Sequence[ExposurePoint], exposure: Exposure) -> float | None:
    """The highest level that the settings allow, or None if the curve cannot tell."""
    curve = sorted(curve, key=lambda point: point.level)
    if not curve or curve[-1].cold_share == curve[0].cold_share:
        return None
    if exposure.share is not None:
        costs, budget = [point.cold_share for point in curve], exposure.share
    elif whole := curve[0].warm_recall:
        costs = [1 - (point.warm_recall or 0) / whole for point in curve]
        budget = warm_budget(exposure)
    else:
        return None
    over = next((i for i, cost in enumerate(costs) if cost > budget), None)
    if over is None or over == 0:
        return curve[-1 if over is None else 0].level
    levels = [curve[over - 1].level, curve[over].level]
    return float(np.interp(budget, costs[over - 1 : over + 1], levels))


def warm_budget(exposure: Exposure) -> float:
    return WARM_LOSS if exposure.max_warm_loss is None else exposure.max_warm_loss


def holds_back(level: float, boost: Boost, curve: Sequence[ExposurePoint], earned: float) -> bool:
    """Whether this level would give cold items fewer slots than their own scores earn.

    Args:
        level: The chosen level.
        boost: The boost that gives it in the calibration sample.
        curve: Validation's points, by rising level. It may be empty.
        earned: The share of slots that cold items took on validation with no boost.
    """
    levels, shares = [p.level for p in curve], [p.cold_share for p in curve]
    return boost.offset < 0 or bool(curve and np.interp(level, levels, shares) < earned)
