"""The users who are likeliest to want an item: how much each buys, times how well it fits them."""

import numpy as np
from numpy.typing import NDArray

from thaw_core.data.ragged import Ragged
from thaw_core.data.times import DAY
from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.scoring import BatchScorer

ACTIVITY_HALF_LIFE = 365 * DAY
FIT_WEIGHT = 0.3
TYPICAL_ITEMS = 512
"""The catalog is in hash order, so its first items are a random sample."""


def activity(times: Ragged, seen: NDArray, now: int) -> NDArray[np.float64]:
    """The log of each user's events, each decayed by its age.

    A history keeps only its latest events, so it is scaled up to the number of `seen` items.
    """
    weights = np.exp2(-((now - times.values) / ACTIVITY_HALF_LIFE).clip(0, 500))
    scale = np.maximum(1, seen / times.lengths)
    return np.log(np.bincount(times.owners, weights, len(times)) * scale)


def fits(ranker: NightlyRanker, batch: RequestBatch, items: NDArray) -> NDArray:
    """[requests, items]: the log of each item's chance among a user's next, up to a constant.

    It is minus infinity for what the user has seen or may not be given. `items` are ascending.
    """
    bias = np.broadcast_to(0.0, batch.catalog_size)
    scorer = BatchScorer(ranker.terms, batch, ranker.items, bias)
    typical = scorer.sums(np.arange(min(TYPICAL_ITEMS, batch.catalog_size))).astype(np.float64)
    return scorer.scores(items).values - np.logaddexp.reduce(typical, axis=1, keepdims=True)


def audience_scores(
    ranker: NightlyRanker, batch: RequestBatch, times: Ragged, items: NDArray
) -> NDArray:
    """[requests, items]. `times` are those of each request's events."""
    active = activity(times, batch.seen.lengths, ranker.items.time)
    return active[:, None] + FIT_WEIGHT * fits(ranker, batch, items)
