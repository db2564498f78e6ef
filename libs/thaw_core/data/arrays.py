"""Arrow columns as NumPy arrays, and back."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from numpy.typing import NDArray


def to_matrix(column: pa.Array | pa.ChunkedArray) -> NDArray:
    """A column of equally long lists, as [rows, length]."""
    values = pc.list_flatten(column).to_numpy(zero_copy_only=False)
    return values.reshape(len(column), -1 if len(column) else 0)


def to_lists(matrix: NDArray) -> pa.ListArray:
    offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), matrix.ravel())


def to_micros(column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    """Timestamps as microseconds. A missing one is earlier than any other."""
    micros = column.cast(pa.int64()).fill_null(np.iinfo(np.int64).min)
    return micros.to_numpy(zero_copy_only=False)


def users_of(catalog: pa.Table) -> NDArray[np.int64]:
    """How many users have an event on each item. A catalog of format 1 counted only events."""
    return catalog["users" if "users" in catalog.column_names else "events"].to_numpy()


def positions_in(
    ids: pa.Array | pa.ChunkedArray | list[str], known: pa.Array | pa.ChunkedArray | list[str]
) -> NDArray[np.int64]:
    """The position of each id among the known ones, or -1."""
    ids, known = (pa.array(x, pa.string()) if isinstance(x, list) else x for x in (ids, known))
    found = pc.index_in(ids.cast(pa.string()), value_set=known.cast(pa.string()))
    return found.fill_null(-1).to_numpy(zero_copy_only=False).astype(np.int64)


def find_vectors(
    keys: pa.Array | pa.ChunkedArray, rows: ds.Dataset, key_column: str, column: str
) -> Iterator[tuple[NDArray[np.int64], NDArray]]:
    """Yield positions in `keys` with their vectors, holding only a few batches of `rows` at once.

    A key that has no row is left out.
    """
    row_of_key = positions_in(keys, rows.to_table(columns=[key_column])[0])
    order = np.argsort(row_of_key)
    wanted, start = row_of_key[order], 0
    for batch in rows.to_batches(columns=[column], batch_size=2**14, batch_readahead=2):
        if not len(wanted) or start > wanted[-1]:
            return
        low, high = np.searchsorted(wanted, [start, start + len(batch)])
        if low < high:
            yield order[low:high], to_matrix(batch[0])[wanted[low:high] - start]
        start += len(batch)


def vectors_of(
    ids: pa.Array | pa.ChunkedArray, rows: pa.Table | ds.Dataset, column: str
) -> NDArray:
    """[ids, length], from rows with an `item_id`. An id that has no row gets zeros."""
    rows = ds.dataset(rows) if isinstance(rows, pa.Table) else rows
    first = to_matrix(rows.head(1, columns=[column], fragment_readahead=1)[0])
    vectors = np.zeros((len(ids), first.shape[1] or 1), first.dtype)
    for positions, found in find_vectors(ids, rows, "item_id", column):
        vectors[positions] = found
    return vectors


def id_lists(ids: pa.Array, items: NDArray, keep: NDArray[np.bool_]) -> pa.ListArray:
    """For each row of [rows, k] items, the ids of those that `keep` marks."""
    ends = np.concatenate([[0], keep.sum(axis=1).cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(ends, ids.take(items[keep]))
