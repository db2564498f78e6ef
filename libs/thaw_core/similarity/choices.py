"""Judged review tasks as arrays, and a method's agreement with them."""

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
    """For each judged task: its source item, its candidates, and which candidate was chosen.

    Items are positions in the corpus.
    """

    sources: NDArray[np.int64]
    candidates: NDArray[np.int64]
    """[tasks, most candidates], padded with NO_ITEM."""
    chosen: NDArray[np.float64]
    """The shape of `candidates`: 1 for the choice, or an equal share if the votes tied.

    A task whose choice was "none of the above" has a row of zeros.
    """

    @classmethod
    def from_judgments(cls, judgments: pa.Table, ids: pa.Array) -> Self:
        """Convert a judgments table. `ids` holds the corpus's item ids in order."""
        rows = judgments.sort_by("task")
        shares = Ragged.from_arrow(rows["shares"])
        shape, cells = (len(rows), shares.lengths.max()), (shares.owners, shares.positions)
        candidates, chosen = np.full(shape, NO_ITEM), np.zeros(shape)
        candidates[cells] = positions_in(pc.list_flatten(rows["candidates"]), ids)
        chosen[cells] = shares.values
        return cls(positions_in(rows["query"], ids), candidates, chosen)

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, rows: NDArray) -> Self:
        return type(self)(self.sources[rows], self.candidates[rows], self.chosen[rows])

    def credit(self, scores: NDArray) -> NDArray[np.float64]:
        """Return 1 for each task whose top-scored candidate was chosen, and otherwise 0.

        `scores` has the shape of `candidates`. Tied scores and tied votes give partial credit.
        """
        is_best = scores == scores.max(axis=1, keepdims=True)
        return (is_best * self.chosen).sum(axis=1) / is_best.sum(axis=1)
