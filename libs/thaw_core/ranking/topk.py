"""Exact top-K over a whole catalog, one tile of the score matrix at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from thaw_core.data.ragged import Ragged
from thaw_core.ranking import pruning
from thaw_core.ranking.pruning import Cells
from thaw_core.ranking.scorers import DotProduct, Scorer

TILE_SCORES = 2**22
BLOCK_ITEMS = 2**16
QUERIES_AT_ONCE = 1024
NO_ITEM = -1


@dataclass(frozen=True)
class TopK:
    """The best K for each query, best first. A short list ends in NO_ITEM, scored -inf."""

    items: NDArray[np.int32]
    scores: NDArray[np.float32]

    @classmethod
    def empty(cls, rows: int, k: int) -> "TopK":
        return cls(np.full((rows, k), NO_ITEM, np.int32), np.full((rows, k), -np.inf, np.float32))

    def put(self, rows: NDArray, top: "TopK") -> None:
        self.items[rows], self.scores[rows] = top.items, top.scores


def merge_top_k(one: TopK, other: TopK, k: int | None = None) -> TopK:
    """The top k of two sets of items that share none. By default k is the length of `one`."""
    items, scores = np.hstack([one.items, other.items]), np.hstack([one.scores, other.scores])
    return _first(items, scores, k or one.items.shape[1])


def _first(items: NDArray[np.int32], scores: NDArray[np.float32], k: int) -> TopK:
    """The top k of each row, by falling score and then by item.

    Score and item are packed into one integer, which sorts far faster than two keys.
    """
    bits = (0 - scores).view(np.int32)  # which also makes the two zeros one
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) << 32 | items.view(np.uint32)
    keys.sort(axis=1)
    bits = (keys[:, :k] >> 32).astype(np.int32)
    return TopK(
        keys[:, :k].astype(np.int32), 0 - (bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)
    )


def top_k_of(scores: NDArray[np.float32], items: NDArray[np.int32], k: int) -> TopK:
    """The top k of each row of [Q, N] scores. Of equal scores the earlier column wins."""
    rows, width = len(scores), min(k, scores.shape[1])
    top = TopK.empty(rows, k)
    if width == 0:
        return top
    if np.isnan(scores).any():
        raise ValueError("a model gave a score that is not a number")
    lowest = np.partition(scores, -width, axis=1)[:, -width, None]
    chosen = scores >= lowest
    surplus = np.count_nonzero(chosen, axis=1) - width
    for row in np.flatnonzero(surplus):
        chosen[row, np.flatnonzero(scores[row] == lowest[row])[-surplus[row] :]] = False
    columns = np.flatnonzero(chosen).reshape(rows, width) % scores.shape[1]
    kept = np.take_along_axis(scores, columns, axis=1)
    order = np.argsort(-kept, axis=1, kind="stable")
    top.scores[:, :width] = np.take_along_axis(kept, order, axis=1)
    top.items[:, :width] = items[np.take_along_axis(columns, order, axis=1)]
    top.items[np.isneginf(top.scores)] = NO_ITEM
    return top


class Block:
    """A block of the catalog's items, in catalog order, that is ranked in one piece."""

    def __init__(self, items: NDArray, vectors: NDArray, launches: NDArray, scorer: Scorer) -> None:
        self.items, self.launches, self.scorer = items.astype(np.int32), launches, scorer
        self.vectors = vectors.astype(np.float32)
        self.longest = pruning.lengths(self.vectors).max(initial=0)

    def top(self, queries: NDArray, times: NDArray[np.int64], seen: Ragged, k: int) -> TopK:
        columns = np.searchsorted(self.items, seen.values)
        is_here = np.append(self.items, NO_ITEM)[columns] == seen.values
        top, is_open = TopK.empty(len(queries), k), np.ones(len(queries), bool)
        if isinstance(self.scorer, DotProduct) and pruning.is_worthwhile(len(self.items), k):
            pruner = pruning.Pruner(self.vectors, self.launches, self.longest)
            cells = seen.owners[is_here], columns[is_here]
            cells, is_open = pruner.contenders(queries, times, cells, k)
            top = self._among(queries, cells, k)
        if is_open.any():
            left_out, exact = (
                Ragged(columns, seen.offsets).where(is_here),
                self.vectors.astype(float),
            )
            rows, step = np.flatnonzero(is_open), max(1, TILE_SCORES // max(1, len(self.items)))
            for tile in np.split(rows, range(step, len(rows), step)):
                scores, had = self.scorer(queries[tile], exact), left_out.take(tile)
                if (self.launches > times[tile].min()).any():
                    scores[self.launches > times[tile, None]] = -np.inf
                scores[had.owners, had.values] = -np.inf
                top.put(tile, top_k_of(scores, self.items, k))
        return top

    def _among(self, queries: NDArray, cells: Cells, k: int) -> TopK:
        rows, columns = cells
        found = Ragged.of(columns, np.bincount(rows, minlength=len(queries)))
        wide, places = TopK.empty(len(queries), max(k, found.lengths.max())), found.positions
        wide.items[rows, places] = self.items[columns]
        wide.scores[rows, places] = DotProduct.paired(queries, self.vectors, rows, columns)
        return _first(wide.items, wide.scores, k)


class Ranker:
    """Finds the top k warm items and the top k cold ones, from which any exposure's list follows.

    A catalog is in seeded-hash order, which makes "the earlier item wins" the protocol's tie-break.
    The rows are the whole catalog's, or those of some ascending `items`.
    """

    def __init__(
        self,
        vectors: NDArray,
        is_cold: NDArray[np.bool_],
        launches: NDArray[np.int64],
        scorer: Scorer,
        items: NDArray | None = None,
    ) -> None:
        items = np.arange(len(vectors)) if items is None else items
        self.warm, self.cold = (
            [
                Block(items[rows], vectors[rows], launches[rows], scorer)
                for rows in np.array_split(group, len(group) // BLOCK_ITEMS + 1)
            ]
            for group in (np.flatnonzero(~is_cold), np.flatnonzero(is_cold))
        )

    def rank(
        self, queries: NDArray, times: NDArray[np.int64], seen: Iterable[NDArray], k: int
    ) -> tuple[TopK, TopK]:
        """The top k warm and top k cold items that are launched by `times` and not in `seen`."""
        queries, start = queries.astype(np.float32, copy=False), 0
        found = TopK.empty(len(queries), k), TopK.empty(len(queries), k)
        for had in _in_tiles(seen):
            rows, start = np.arange(start, start + len(had)), start + len(had)
            for top, blocks in zip(found, (self.warm, self.cold), strict=True):
                tops = (b.top(queries[rows], times[rows], had, k) for b in blocks if len(b.items))
                top.put(
                    rows, reduce(merge_top_k, tops, next(tops, None) or TopK.empty(len(had), k))
                )
        return found


def _in_tiles(seen: Iterable[NDArray]) -> Iterator[Ragged]:
    """Group the queries' seen items into tiles, with fewer queries where histories are long."""
    rows: list[NDArray] = []
    total = 0
    for items in seen:
        rows.append(items)
        total += len(items)
        if len(rows) == QUERIES_AT_ONCE or total > TILE_SCORES:
            yield Ragged.from_rows(rows)
            rows, total = [], 0
    if rows:
        yield Ragged.from_rows(rows)
