"""Exact top-K over a whole catalog, one tile of the score matrix at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from thaw_core.scorers import Scorer

TILE_SCORES = 2**22
NO_ITEM = -1


@dataclass(frozen=True)
class Top:
    """The best K for each query, best first. A short list ends in NO_ITEM, scored -inf."""

    items: NDArray[np.int32]
    scores: NDArray[np.float32]


def best(scores: NDArray[np.float32], items: NDArray[np.int32], k: int) -> Top:
    """The top k of each row of [Q, N] scores. Of equal scores the earlier column wins."""
    rows, width = len(scores), min(k, scores.shape[1])
    top = Top(np.full((rows, k), NO_ITEM, np.int32), np.full((rows, k), -np.inf, np.float32))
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


class Ranker:
    """Ranks a catalog's warm items and its cold items, so that any mix of them is exact later.

    A catalog is in seeded-hash order, which makes "the earlier item wins" the protocol's tie-break.
    """

    def __init__(
        self,
        vectors: NDArray,
        is_cold: NDArray[np.bool_],
        launches: NDArray[np.int64],
        scorer: Scorer,
    ) -> None:
        self.items = np.argsort(is_cold, kind="stable").astype(np.int32)
        self.column = np.argsort(self.items)
        self.warm_count = int((~is_cold).sum())
        self.vectors = vectors[self.items].astype(np.float64)
        self.launches = launches[self.items]
        self.scorer = scorer

    def rank(
        self, queries: NDArray, times: NDArray[np.int64], seen: Iterable[NDArray], k: int
    ) -> tuple[Top, Top]:
        """The top k warm and top k cold items that are launched by `times` and not in `seen`."""
        seen, warm, cold = iter(seen), [], []
        step, edge = max(1, TILE_SCORES // len(self.items)), self.warm_count
        for start in range(0, len(queries), step):
            now = times[start : start + step, None]
            scores = self.scorer(queries[start : start + step], self.vectors)
            if self.launches.max() > now.min():
                scores[self.launches > now] = -np.inf
            for row, items in enumerate(islice(seen, len(scores))):
                scores[row, self.column[items]] = -np.inf
            warm.append(best(scores[:, :edge], self.items[:edge], k))
            cold.append(best(scores[:, edge:], self.items[edge:], k))
        return _stacked(warm), _stacked(cold)


def _stacked(tops: list[Top]) -> Top:
    return Top(np.vstack([top.items for top in tops]), np.vstack([top.scores for top in tops]))
