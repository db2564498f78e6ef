"""Exact top-K over a whole catalog, one tile of the score matrix at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from thaw_core.data.ragged import Ragged
from thaw_core.ranking.pruning import Cells, Pruner
from thaw_core.ranking.scorers import DotProduct, Scorer

if TYPE_CHECKING:
    from thaw_core.ranking.gpu_pruning import GpuPruner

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


def _first_of_cells(
    count: int, rows: NDArray, items: NDArray, scores: NDArray[np.float32], k: int
) -> TopK:
    """The top k of each of `count` rows, from some of their cells, which come row by row."""
    starts = np.searchsorted(rows, np.arange(count + 1))
    wide = TopK.empty(count, int(np.diff(starts).max(initial=k)))
    places = np.arange(len(rows)) - starts[rows]
    wide.items[rows, places], wide.scores[rows, places] = items, scores
    return _first(wide.items, wide.scores, k)


def top_k_of(scores: NDArray[np.float32], items: NDArray[np.int32], k: int) -> TopK:
    """The top k of each row of [Q, N] scores. Of equal scores the earlier column wins.

    The k-th largest of the maxima of some groups of columns is a floor under the k-th best score,
    and few others reach it. Only those are sorted.
    """
    count, width = scores.shape
    if not scores.size or not k:
        return TopK.empty(count, k)
    maxima = _group_maxima(scores, max(512, 8 * k))
    if np.isnan(maxima).any():
        raise ValueError("a model gave a score that is not a number")
    place = max(0, maxima.shape[1] - k)
    floors = np.partition(maxima, place, axis=1)[:, place, None].clip(np.finfo(np.float32).min)
    is_chosen = scores >= floors
    for row in np.flatnonzero(np.count_nonzero(maxima >= floors, axis=1) > 2 * k):
        is_chosen[row, np.flatnonzero(scores[row] == floors[row])[k:]] = False  # ties that lose
    rows, columns = np.divmod(np.flatnonzero(is_chosen), width)
    top = _first_of_cells(count, rows, columns, scores[rows, columns], k)
    top.items[:] = np.where(top.items == NO_ITEM, NO_ITEM, items[top.items])
    return top


def _group_maxima(scores: NDArray[np.float32], groups: int) -> NDArray[np.float32]:
    """[Q, groups]: the maximum of the columns that are equal modulo `groups`."""
    fold, left_over = divmod(scores.shape[1], groups)
    if not fold:
        return scores
    maxima = scores[:, : fold * groups].reshape(len(scores), fold, groups).max(axis=1)
    np.maximum(maxima[:, :left_over], scores[:, fold * groups :], out=maxima[:, :left_over])
    return maxima


class Block:
    """A block of the catalog's items, in catalog order, that is ranked in one piece."""

    def __init__(
        self, items: NDArray, vectors: NDArray, launches: NDArray, scorer: Scorer, device: str
    ) -> None:
        self.items, self.launches, self.scorer = items.astype(np.int32), launches, scorer
        self.vectors, self.device = vectors.astype(np.float32, copy=False), device

    @cached_property
    def _pruner(self) -> "Pruner | GpuPruner":
        if self.device == "cpu":
            return Pruner(self.vectors, self.launches)
        from thaw_core.ranking.gpu_pruning import GpuPruner  # which imports torch

        return GpuPruner(self.vectors, self.launches, self.device)

    def top(self, queries: NDArray, times: NDArray[np.int64], seen: Ragged, k: int) -> TopK:
        columns = np.searchsorted(self.items, seen.values)
        is_here = np.append(self.items, NO_ITEM)[columns] == seen.values
        top, is_open = TopK.empty(len(queries), k), np.ones(len(queries), bool)
        if isinstance(self.scorer, DotProduct) and self._pruner.is_worthwhile(k):
            cells = seen.owners[is_here], columns[is_here]
            cells, is_open = self._pruner.contenders(queries, times, cells, k)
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
        scores = DotProduct.paired(queries, self.vectors, rows, columns)
        return _first_of_cells(len(queries), rows, self.items[columns], scores, k)


class Ranker:
    """Finds the top k warm items and the top k cold ones, from which any exposure's list follows.

    A catalog is in seeded-hash order, which makes "the earlier item wins" the protocol's tie-break.
    The rows are the whole catalog's, or those of some ascending `items`. On a CUDA `device`, torch
    narrows a dot product's candidates down to a few for each query. The lists are the same.
    """

    def __init__(
        self,
        vectors: NDArray,
        is_cold: NDArray[np.bool_],
        launches: NDArray[np.int64],
        scorer: Scorer,
        items: NDArray | None = None,
        device: str = "cpu",
    ) -> None:
        items = np.arange(len(vectors)) if items is None else items
        self.warm, self.cold = (
            [
                Block(items[rows], vectors[rows], launches[rows], scorer, device)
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
