"""Lists of different lengths, held as two flat arrays."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Ragged:
    values: NDArray
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, values: NDArray, lengths: NDArray) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_rows(cls, rows: list[NDArray]) -> Self:
        return cls.of(np.concatenate(rows), np.array([len(row) for row in rows]))

    @classmethod
    def from_arrow(cls, column: "pa.Array | pa.ChunkedArray") -> Self:
        import pyarrow.compute as pc  # the install for serving has no Arrow

        values = pc.list_flatten(column).to_numpy(zero_copy_only=False)
        return cls.of(values, pc.list_value_length(column).to_numpy(zero_copy_only=False))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> NDArray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    @property
    def owners(self) -> NDArray[np.int64]:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> NDArray[np.int64]:
        """The place of each value within its row."""
        return np.arange(len(self.values)) - self.offsets[self.owners]

    def take(self, rows: NDArray) -> Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        shift = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        return self.of(self.values[np.arange(lengths.sum()) + shift], lengths)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """The same rows, with only the values that `keep` marks."""
        return self.of(self.values[keep], np.bincount(self.owners[keep], minlength=len(self)))
