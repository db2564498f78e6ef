"""How much room cold items get.

One offset is added to every cold score. Offsets mean nothing from one model to the next, so
they are named by their *level*: the share of slots that cold items then take in the lists of
some recent training histories, the probes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thaw_core.settings import Exposure
from thaw_core.topk import NO_ITEM, Top

LEVELS = (0.0, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1.0)
_BEYOND_ANY_SCORE = 1e9


class Mixer:
    """Merges each query's warm and cold shortlists into the top K of the whole catalog."""

    def __init__(self, warm: Top, cold: Top) -> None:
        self.k = warm.items.shape[1]
        items = np.hstack([warm.items, cold.items])
        order = np.argsort(items, axis=1, kind="stable")  # catalog order settles equal scores
        self.items = np.take_along_axis(items, order, axis=1)
        self.scores = np.take_along_axis(np.hstack([warm.scores, cold.scores]), order, axis=1)
        self.is_cold = (order >= self.k) & (self.items != NO_ITEM)

    def lists(self, offset: float) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """[Q, K] items, best first, and which of them are cold."""
        if abs(offset) >= _BEYOND_ANY_SCORE:
            behind = self.is_cold == (offset < 0)
            order = np.lexsort((-self.scores, behind, self.items == NO_ITEM), axis=1)
        else:
            raised = self.scores.astype(np.float64) + offset * self.is_cold
            order = np.argsort(-raised, axis=1, kind="stable")
        order = order[:, : self.k]
        return np.take_along_axis(self.items, order, 1), np.take_along_axis(self.is_cold, order, 1)


def offset_for(level: float, warm: Top, cold: Top) -> float:
    """The offset at which cold items take this share of the slots of these lists."""
    with np.errstate(invalid="ignore"):
        # The j-th cold item enters a list when it passes the j-th warm item from the end.
        entries = warm.scores[:, ::-1].astype(np.float64) - cold.scores
    slots = np.minimum((np.hstack([warm.items, cold.items]) != NO_ITEM).sum(1), entries.shape[1])
    wanted = round(level * slots.sum()) - int(np.isneginf(entries).sum())
    contested = np.sort(entries[np.isfinite(entries)])
    if level == 0 or wanted <= 0:
        return -_BEYOND_ANY_SCORE
    if level == 1 or not len(contested):
        return _BEYOND_ANY_SCORE
    wanted = min(wanted, len(contested) - 1)
    return float(contested[wanted - 1] + contested[wanted]) / 2


@dataclass(frozen=True)
class Point:
    """What one level gave."""

    level: float
    cold_share: float
    warm_recall: float | None


def choose_level(curve: Sequence[Point], exposure: Exposure) -> float | None:
    """The highest level that the settings allow, or None if the curve cannot tell."""
    curve = sorted(curve, key=lambda point: point.level)
    if not curve or curve[-1].cold_share == curve[0].cold_share:
        return None
    if exposure.share is not None:
        costs, budget = [point.cold_share for point in curve], exposure.share
    elif whole := curve[0].warm_recall:
        costs = [1 - (point.warm_recall or 0) / whole for point in curve]
        budget = exposure.max_warm_loss
    else:
        return None
    over = next((i for i, cost in enumerate(costs) if cost > budget), None)
    if over is None or over == 0:
        return curve[-1 if over is None else 0].level
    levels = [curve[over - 1].level, curve[over].level]
    return float(np.interp(budget, costs[over - 1 : over + 1], levels))
