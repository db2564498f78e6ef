"""Products of requests with all items, with some items, or with each request's own items."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Columns = slice | NDArray
"""ALL, the same [C] items for every request, or [requests, C] items."""
ALL = slice(None)
_TILE_ITEMS = 2048


def is_shared(columns: Columns) -> bool:
    return isinstance(columns, slice) or columns.ndim == 1


def dot(queries: NDArray, vectors: NDArray, columns: Columns) -> NDArray[np.float64]:
    """[requests, C]. The float32 vectors are widened a tile at a time, and summed in float64."""
    if not isinstance(columns, slice) and columns.ndim == 2:
        found = np.empty(columns.shape)
        for query, items, row in zip(queries, columns, found, strict=True):
            np.matmul(vectors.take(items, axis=0), query, out=row)
        return found
    vectors = vectors[columns]
    found = np.empty((len(queries), len(vectors)))
    for tile in (slice(n, n + _TILE_ITEMS) for n in range(0, len(vectors), _TILE_ITEMS)):
        np.matmul(queries, vectors[tile].astype(np.float64).T, out=found[:, tile])
    return found


class SparseQueries:
    """[requests, words] weights, made dense over just the words that some request has."""

    def __init__(self, weights: sparse.csr_array) -> None:
        self.weights, used = weights, np.unique(weights.indices)
        self._row_of = np.zeros(weights.shape[1], np.int32)
        self._row_of[used] = np.arange(1, len(used) + 1)
        self._dense = np.zeros((len(used) + 1, weights.shape[0]))
        requests = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
        self._dense[self._row_of[weights.indices], requests] = weights.data

    def dot(self, words: sparse.csr_array, columns: Columns) -> NDArray[np.float64]:
        """[requests, C], from the catalog's [items, words] weights."""
        rows = words if isinstance(columns, slice) else words[columns.ravel()]
        places, count = self._row_of[rows.indices], rows.shape[0]
        if isinstance(columns, slice) or columns.ndim == 1:
            compact = sparse.csr_array((rows.data, places, rows.indptr), (count, len(self._dense)))
            return (compact @ self._dense).T
        requests = np.repeat(np.arange(len(columns)), np.diff(rows.indptr[:: columns.shape[1]]))
        places = places * np.int64(len(columns)) + requests
        flat = sparse.csr_array((rows.data, places, rows.indptr), (count, self._dense.size))
        return (flat @ self._dense.ravel()).reshape(columns.shape)


def entries(values: sparse.csr_array, columns: Columns) -> NDArray | sparse.csr_array:
    """[requests, C] of a sparse [requests, catalog] matrix."""
    if isinstance(columns, slice):
        return values
    if columns.ndim == 1:
        return values[:, columns]
    found, scattered, ends = np.empty(columns.shape), np.zeros(values.shape[1]), values.indptr
    for row, items in enumerate(columns):
        mine = slice(ends[row], ends[row + 1])
        scattered[values.indices[mine]] = values.data[mine]
        found[row] = scattered[items]
        scattered[values.indices[mine]] = 0
    return found
