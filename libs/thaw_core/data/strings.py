"""A column of text as three arrays, which can be searched where it lies on disk."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

_DECIMAL = re.compile(r"-?(0|[1-9]\d*)\.\d+", re.ASCII)


def canonical(text: str) -> str:
    """One spelling for a number or a boolean, whatever the format of the file that it came in."""
    if _DECIMAL.fullmatch(text):
        return text.rstrip("0").removesuffix(".")
    return text.lower() if text.lower() in ("true", "false") else text


@dataclass(frozen=True)
class Strings:
    utf8: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    order: NDArray[np.int32]
    """The positions, sorted by their bytes."""

    @classmethod
    def of(cls, texts: "pa.Array | pa.ChunkedArray | list[str]") -> Self:
        import pyarrow as pa  # the install for serving has no Arrow, and only reads these
        import pyarrow.compute as pc

        given = pa.array(texts, pa.string()) if isinstance(texts, list) else texts
        wide = given.cast(pa.large_string())
        # Concatenating also copies a slice, so that its offsets start at zero.
        chunks = wide.chunks if isinstance(wide, pa.ChunkedArray) else [wide]
        column = pa.concat_arrays([pa.array([], pa.large_string()), *chunks])
        _, offsets, utf8 = column.buffers()
        return cls(
            np.frombuffer(utf8, np.uint8),
            np.frombuffer(offsets, np.int64, len(column) + 1),
            pc.sort_indices(column).to_numpy().astype(np.int32),
        )

    def to_arrow(self) -> "pa.Array":
        import pyarrow as pa

        buffers = map(pa.py_buffer, (self.offsets, self.utf8))
        return pa.LargeStringArray.from_buffers(len(self), *buffers)

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, position: int) -> str:
        return self.utf8[self.offsets[position] : self.offsets[position + 1]].tobytes().decode()

    def find(self, text: str) -> int:
        """The position of a text, or -1."""
        utf8, offsets, order = self.utf8.data, self.offsets.data, self.order.data

        def bytes_at(position: int) -> bytes:
            return utf8[offsets[position] : offsets[position + 1]].tobytes()

        wanted = text.encode(errors="surrogatepass")
        place = bisect_left(order, wanted, key=bytes_at)
        return order[place] if place < len(order) and bytes_at(order[place]) == wanted else -1
