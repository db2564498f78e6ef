"""The few items that can be in a query's top K by dot product, found at float32 speed.

Scores are computed a cache-sized tile at a time, with the maximum of each small group of items.
The K-th largest maximum is a floor under the K-th best score, so only the groups that reach it are
looked at again. The floor is lowered by the most that rounding can be off, so no item of the exact
top K is lost.
"""

import numpy as np
from numpy.typing import NDArray

GROUP = 12
TILE_ITEMS = 16 * GROUP
CROWD = 4
"""A query with more than this many times K groups at its floor has ties, and is not pruned."""
KEPT_SCORES = 2**24
"""Up to this many scores are kept for that second look. More are computed again."""
_PAIRS_AT_ONCE = 2**17
"""Numbers of gathered vectors that stay in the cache."""

Cells = tuple[NDArray[np.int64], NDArray[np.int64]]
"""Rows of queries, and columns of items."""


def lengths(vectors: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.sqrt(np.einsum("nd,nd->n", vectors, vectors, dtype=np.float64))


def lowered(floors: NDArray, queries: NDArray[np.float32], longest: float) -> NDArray[np.float32]:
    """Lower each query's floor by the most that two of its float32 scores can be off."""
    # A float32 sum of d products is off by at most d * 2^-24 of the product of the lengths.
    error = (queries.shape[1] + 4) * 2.0**-24 * longest * lengths(queries)
    floors = floors - 2 * error - np.finfo(np.float32).tiny
    return np.maximum(floors, np.finfo(np.float32).min).astype(np.float32)


class Pruner:
    def __init__(self, vectors: NDArray[np.float32], launches: NDArray) -> None:
        self.vectors, self.launches = vectors, launches
        self.longest = lengths(vectors).max(initial=0)
        self.whole = len(vectors) // GROUP * GROUP
        self.groups = vectors[: self.whole].reshape(len(vectors) // GROUP, GROUP, vectors.shape[1])

    def is_worthwhile(self, k: int) -> bool:
        return len(self.vectors) >= 2 * CROWD * GROUP * k

    def contenders(
        self, queries: NDArray[np.float32], times: NDArray[np.int64], seen: Cells, k: int
    ) -> tuple[Cells, NDArray[np.bool_]]:
        """Cells that hold each query's top k, row by row, and the queries that were too crowded."""
        maxima, kept = self._maxima(queries, times)
        floors = lowered(_floors(maxima, seen, k), queries, self.longest)
        groups, rows = np.divmod(np.flatnonzero(maxima >= floors), len(queries))
        is_crowded = (np.bincount(rows, minlength=len(queries)) > CROWD * k) | np.isnan(floors)
        groups, rows = groups[~is_crowded[rows]], rows[~is_crowded[rows]]
        scores = self._scores(queries, rows, groups) if kept is None else kept[groups, :, rows]
        pairs, places = np.divmod(np.flatnonzero(scores >= floors[rows, None]), GROUP)
        size = len(self.vectors)
        left_over = np.flatnonzero(~is_crowded)[:, None] * size + np.arange(self.whole, size)
        cells = np.append(rows[pairs] * size + groups[pairs] * GROUP + places, left_over)
        cells = np.sort(cells[~np.isin(cells, seen[0] * size + seen[1], kind="sort")])
        rows, columns = np.divmod(cells, size)
        is_launched = self.launches[columns] <= times[rows]
        return (rows[is_launched], columns[is_launched]), is_crowded

    def _maxima(self, queries: NDArray, times: NDArray[np.int64]) -> tuple[NDArray, NDArray | None]:
        """[groups, Q], and the [groups, GROUP, Q] scores if they are few enough to keep."""
        maxima = np.empty((len(self.groups), len(queries)), np.float32)
        keeps, across = self.whole * len(queries) <= KEPT_SCORES, queries.T.copy()
        buffer = np.empty((self.whole if keeps else TILE_ITEMS, len(queries)), np.float32)
        is_late = self.launches > times.min()
        for start in range(0, self.whole, TILE_ITEMS):
            end = min(start + TILE_ITEMS, self.whole)
            tile = buffer[start:end] if keeps else buffer[: end - start]
            np.matmul(self.vectors[start:end], across, out=tile)
            if is_late[start:end].any():
                np.putmask(tile, self.launches[start:end, None] > times, -np.inf)
            tile = tile.reshape(-1, GROUP, len(queries))
            np.maximum.reduce(tile, axis=1, out=maxima[start // GROUP : end // GROUP])
        return maxima, buffer.reshape(-1, GROUP, len(queries)) if keeps else None

    def _scores(self, queries: NDArray, rows: NDArray, groups: NDArray) -> NDArray[np.float32]:
        """[pairs, GROUP]"""
        scores = np.empty((len(rows), GROUP), np.float32)
        step = max(1, _PAIRS_AT_ONCE // self.groups[0].size)
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            vectors = self.groups.take(groups[part], axis=0)
            np.matvec(vectors, queries.take(rows[part], axis=0), out=scores[part])
        return scores


def _floors(maxima: NDArray[np.float32], seen: Cells, k: int) -> NDArray[np.float32]:
    """For each query a score that k unseen items reach."""
    is_grouped = seen[1] < len(maxima) * GROUP
    spoilt = seen[1][is_grouped] // GROUP, seen[0][is_grouped]
    kept, maxima[spoilt] = maxima[spoilt], -np.inf
    # The maxima of several groups at once give nearly as high a floor, from fewer numbers.
    fold = max(1, len(maxima) // (12 * k))
    folded = maxima[: len(maxima) // fold * fold].reshape(fold, -1, maxima.shape[1]).max(axis=0)
    maxima[spoilt] = kept
    folded = folded.T.copy()
    folded.partition(-k, axis=1)
    return folded[:, -k]
