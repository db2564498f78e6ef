"""Judged tasks as arrays, and how far a method's scores agree with them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from thaw_core.data.arrays import positions_in
from thaw_core.data.ragged import Ragged
from thaw_core.ranking.topk import NO_ITEM


@dataclass(frozen=True)
class Choices:
    sources: NDArray[np.int64]
    candidates: NDArray[np.int64]
    """[tasks, most candidates], padded with NO_ITEM."""
    chosen: NDArray[np.float64]
    """The same shape: 1 for the choice, or a share of it where the votes tie. All 0 for "none"."""

    @classmethod
    def of(cls, judgments: pa.Table, ids: pa.Array) -> Self:
        rows = judgments.sort_by("task")
        shares = Ragged.from_arrow(rows["shares"])
        shape, places = (len(rows), shares.lengths.max()), (shares.owners, shares.positions)
        candidates, chosen = np.full(shape, NO_ITEM), np.zeros(shape)
        candidates[places] = positions_in(pc.list_flatten(rows["candidates"]), ids)
        chosen[places] = shares.values
        return cls(positions_in(rows["query"], ids), candidates, chosen)

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, rows: NDArray) -> Self:
        return type(self)(self.sources[rows], self.candidates[rows], self.chosen[rows])

    def credit(self, scores: NDArray) -> NDArray[np.float64]:
        """For each task, whether the best-scored candidate is the choice. Ties share the credit."""
        is_best = scores == scores.max(axis=1, keepdims=True)
        return (is_best * self.chosen).sum(axis=1) / is_best.sum(axis=1)
