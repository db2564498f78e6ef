"""Why each item is in a list: the signals that lifted it most above a typical item."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thaw_core.data.ragged import Ragged
from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.lists import Lists, Placed
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.signals import Reason, Signal
from thaw_core.ranking.topk import NO_ITEM

TYPICAL_ITEMS = 64
"""The catalog is in hash order, so its first items are a random sample."""
REASONS = list(Reason)
_PAIRS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Reasons:
    """For each slot of some lists."""

    codes: NDArray[np.int8]
    """Positions in REASONS."""
    items: NDArray[np.int32]
    """For `like`, the history's item that added most. Else NO_ITEM."""

    @classmethod
    def all(cls, reason: Reason, lists: Lists) -> "Reasons":
        """The same for every slot but the pinned ones."""
        codes = np.where(
            lists.placed == Placed.AS_PIN, *map(REASONS.index, (Reason.PINNED, reason))
        )
        return cls(codes.astype(np.int8), np.full_like(lists.items, NO_ITEM))


def explain(ranker: NightlyRanker, batch: RequestBatch, lists: Lists) -> Reasons:
    """A trial is `new`. Any other slot gets the reason whose signals add most to its score."""
    listed, k = lists.items.clip(0), lists.items.shape[1]
    typical = np.arange(min(TYPICAL_ITEMS, batch.catalog_size))
    columns = np.hstack([listed, np.tile(typical, (len(batch), 1))])
    scorer, likes = ranker.scorer(batch), list[tuple[Signal, NDArray]]()
    parts = [(Reason(name), bias[columns]) for name, bias in ranker.refresh.biases.items()]
    signals: list[Signal | None] = [None] * len(parts)
    for (term, _), values in zip(scorer.terms, scorer.parts(columns), strict=True):
        parts.append((term.signal.reason, values))
        signals.append(term.signal)
    lifts, is_possible = (
        np.zeros((len(REASONS), *listed.shape)),
        np.zeros((len(REASONS), *listed.shape), bool),
    )
    for signal, (reason, values) in zip(signals, parts, strict=True):
        lift = values[:, :k] - values[:, k:].mean(axis=1, keepdims=True)
        lifts[REASONS.index(reason)] += lift
        is_possible[REASONS.index(reason)] |= values[:, :k] != 0
        if signal and reason == Reason.LIKE:
            likes.append((signal, lift))
    # A signal that is zero for an item is no reason for it, even if no other lifts it either.
    is_possible[REASONS.index(Reason.POPULAR)] |= ~is_possible.any(axis=0)
    codes = np.where(is_possible, lifts.astype(np.float32), -np.inf).argmax(axis=0).astype(np.int8)
    codes[lists.placed == Placed.AS_TRIAL] = REASONS.index(Reason.NEW)
    codes[lists.placed == Placed.AS_PIN] = REASONS.index(Reason.PINNED)
    items = np.full_like(lists.items, NO_ITEM)
    slots = np.flatnonzero((codes == REASONS.index(Reason.LIKE)) & (lists.items != NO_ITEM))
    step = max(1, _PAIRS_AT_ONCE // max(1, batch.recent.lengths.max()))
    for part in (slots[n : n + step] for n in range(0, len(slots), step)):
        of_part = [(signal, lift.flat[part]) for signal, lift in likes]
        items.flat[part] = _likest(ranker, batch, part // k, listed.flat[part], of_part)
    return Reasons(codes, items)


def _likest(
    ranker: NightlyRanker,
    batch: RequestBatch,
    requests: NDArray,
    listed: NDArray,
    lifts: list[tuple[Signal, NDArray]],
) -> NDArray:
    """For each slot, the history's item with the largest share in its `like` signals' lift."""
    weights = batch.weights[requests]
    history = Ragged(weights.indices, weights.indptr)
    slots, credit = history.owners, np.zeros(len(history.values))
    for signal, lift in lifts:
        links = weights.data * signal.links(ranker.items, history.values, listed[slots]).clip(0)
        totals = np.bincount(slots, links, len(listed))
        credit += links * (lift.clip(0) / totals.clip(1e-30))[slots]
    is_itself = history.values == listed[slots]
    order = np.lexsort((-weights.data, -credit.astype(np.float32), is_itself, slots))
    return history.values[order[history.offsets[:-1]]]
