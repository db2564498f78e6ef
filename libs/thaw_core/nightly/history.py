"""Users' histories, and batches of requests for lists."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.ragged import Ragged

RECENT_EVENTS = 200
"""How many of a history's latest events the signals read. Repeats are counted over all."""
BATCH_SCORES, MIN_BATCH, MAX_BATCH = 2**20, 32, 512
REORDER_DECAY = 0.8
"""In an item's recent count, an order weighs this much of the one after it."""


def batch_size(catalog_size: int) -> int:
    """How many requests to score at once."""
    return int(np.clip(BATCH_SCORES // max(1, catalog_size), MIN_BATCH, MAX_BATCH))


class Request(NamedTuple):
    """One user's state when a list is asked for. Ages are in orders: 0 is the latest."""

    time: int
    """In microseconds. Items that launch later are not listed."""
    recent: NDArray[np.int64]
    """[2, events]: the items of the latest events, and their ages."""
    bought: NDArray[np.float64]
    """[3, distinct items]: the items, how many orders had each, and each one's recent count."""
    seen: NDArray[np.int64]
    allowed: NDArray[np.bool_] | None = None
    """[catalog]: what the rules and filters for this request allow, if there are any."""


class History:
    """One user's events so far. The events of one time are an *order*."""

    def __init__(self, counts_repeats: bool) -> None:
        self._counts_repeats, self._orders, self._time = counts_repeats, 0, None
        self._recent: deque[tuple[int, int]] = deque(maxlen=RECENT_EVENTS)
        self._bought: dict[int, tuple[int, int, float, int]] = {}
        """By item: the item, its count, its recent count at its last order, and that order."""
        self._seen: set[int] = set()

    def extend(self, items: Iterable[int], times: Iterable[Any], seen: Iterable[int]) -> None:
        """Add later events, sorted by time and then by item, and more items to leave out."""
        for item, time in zip(items, times, strict=True):
            if not self._orders or time != self._time:
                self._orders, self._time = self._orders + 1, time
            self._recent.append((item, self._orders))
            if self._counts_repeats:
                _, count, recent, order = self._bought.get(item, (item, 0, 0.0, 0))
                recent = recent * REORDER_DECAY ** (self._orders - order) + 1
                self._bought[item] = item, count + 1, recent, self._orders
        self._seen.update(seen)

    def request(self, time: int, allowed: NDArray[np.bool_] | None = None) -> Request:
        recent = np.array(self._recent, np.int64).reshape(-1, 2).T
        recent[1] = self._orders - recent[1]
        bought = np.array(list(self._bought.values()), np.float64).reshape(-1, 4).T
        bought[2] *= REORDER_DECAY ** (self._orders - bought[3])
        seen = np.fromiter(self._seen, np.int64, len(self._seen))
        return Request(time, recent, bought[:3], seen, allowed)


@dataclass(frozen=True, eq=False)
class RequestBatch:
    """Requests that are scored together. No score depends on which others share the batch."""

    requests: Sequence[Request]
    vectors: NDArray | None
    """[requests, width]: the trained model's query vectors, if the run has a model."""
    catalog_size: int

    def __len__(self) -> int:
        return len(self.requests)

    def take(self, rows: NDArray) -> "RequestBatch":
        vectors = None if self.vectors is None else self.vectors[rows]
        return RequestBatch([self.requests[row] for row in rows], vectors, self.catalog_size)

    @cached_property
    def prepared(self) -> dict[Any, Any]:
        """What signals have computed of these requests, kept by `scoring.prepare`."""
        return {}

    @cached_property
    def times(self) -> NDArray[np.int64]:
        return np.array([request.time for request in self.requests], np.int64)

    @cached_property
    def seen(self) -> Ragged:
        return Ragged.from_rows([request.seen for request in self.requests])

    @cached_property
    def recent(self) -> Ragged:
        return Ragged.from_rows([request.recent[0] for request in self.requests])

    def recency_weights(self, steepness: float = 1.0) -> sparse.csr_array:
        """[requests, catalog]: how much each item counts in each history. A row sums to one.

        An item of the n-th last order weighs n to the power of minus `steepness`.
        """
        owners = self.recent.owners
        weights = (1.0 + np.concatenate([each.recent[1] for each in self.requests])) ** -steepness
        weights /= np.bincount(owners, weights)[owners]
        shape = len(self), self.catalog_size
        return sparse.coo_array((weights, (owners, self.recent.values)), shape).tocsr()

    @cached_property
    def weights(self) -> sparse.csr_array:
        """The `recency_weights` that most signals use."""
        return self.recency_weights()

    def purchases(self, is_recent: bool) -> sparse.csr_array:
        """[requests, catalog]: how many of the user's orders had each item, or its recent count."""
        items, counts, recent = np.hstack([request.bought for request in self.requests])
        rows = Ragged.of(
            items.astype(np.int64), np.array([each.bought.shape[1] for each in self.requests])
        )
        entries = recent if is_recent else counts, rows.values, rows.offsets
        return sparse.csr_array(entries, shape=(len(self), self.catalog_size))
