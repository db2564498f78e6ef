"""Matrices with a row for each item. One that is too large for memory is a memory-mapped file.

Such a matrix is worked on a block of rows at a time, and whatever is derived from it is a file too.
"""

from collections.abc import Callable, Iterable
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

BLOCK_ROWS = 2**14


def blocks_of(matrix: NDArray) -> list[slice]:
    """The rows to work on at once. A matrix in memory is one block."""
    return _blocks(len(matrix)) if isinstance(matrix, np.memmap) else [slice(0, len(matrix))]


def zeros(rows: int, width: int, most_bytes: float) -> NDArray[np.float64]:
    """A matrix of zeros, which is a file if it takes more than `most_bytes`."""
    if 8 * rows * width <= most_bytes:
        return np.zeros((rows, width))
    return _mapped((np.zeros((block.stop - block.start, width)) for block in _blocks(rows)), rows)


def map_blocks(function: Callable[[slice], NDArray], matrix: NDArray) -> NDArray[np.float64]:
    """Stack the rows that `function` gives for each of the matrix's blocks, in order."""
    blocks = map(function, blocks_of(matrix))
    return _mapped(blocks, len(matrix)) if isinstance(matrix, np.memmap) else next(blocks)


def _blocks(rows: int) -> list[slice]:
    return [slice(start, min(start + BLOCK_ROWS, rows)) for start in range(0, rows, BLOCK_ROWS)]


def _mapped(blocks: Iterable[NDArray], rows: int) -> NDArray[np.float64]:
    """The file has no name, and so is gone with the matrix."""
    with TemporaryFile() as file:
        # On a full disk `write` raises an error, where a write to a mapping kills the process.
        for block in blocks:
            file.write(np.ascontiguousarray(block, np.float64).data)
        file.flush()
        return np.memmap(file, np.float64).reshape(rows, -1)
