"""Operations on a column of attributes, which has a list of (name, value) pairs for each row."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.schemas import ATTRIBUTES, LONG, STRING

ENTRIES = pa.schema({"row": LONG, "name": STRING, "value": STRING})


def to_entries(attributes: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Unnest the column into a table of `ENTRIES`, in which `row` is a position in the column."""
    pairs = pc.list_flatten(attributes)
    columns = [pc.struct_field(pairs, name) for name in ("name", "value")]
    return pa.table([pc.list_parent_indices(attributes), *columns], schema=ENTRIES)


def from_entries(entries: pa.Table, length: int) -> pa.Array:
    """Nest a table of `ENTRIES` into a column of this `length`, with each row's pairs by name."""
    names = entries["name"].combine_chunks().dictionary_encode()
    ranks = pc.rank(names.dictionary).cast(LONG).take(names.indices).to_numpy()
    cells = entries["row"].to_numpy() * len(names.dictionary) + ranks
    entries = entries.take(np.argsort(cells, kind="stable"))
    offsets = np.searchsorted(entries["row"].to_numpy(), np.arange(length + 1))
    columns = [entries[name].combine_chunks() for name in ("name", "value")]
    pairs = pa.StructArray.from_arrays(columns, fields=list(ATTRIBUTES.value_type))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pairs)


def from_columns(columns: dict[str, pa.Array], length: int) -> pa.Array:
    """Turn columns of text into attributes. A null gives no pair."""
    rows = pa.array(np.arange(length))
    parts = (
        pa.table([rows, pa.repeat(name, length), values], schema=ENTRIES).drop_null()
        for name, values in columns.items()
    )
    return from_entries(pa.concat_tables([ENTRIES.empty_table(), *parts]), length)


def fill(
    attributes: pa.Array | pa.ChunkedArray,
    defaults: pa.Array | pa.ChunkedArray,
    key: Callable[[str], str],
) -> pa.Array:
    """Give each row those of its `defaults` whose name it lacks. Names are compared by `key`."""
    own, others = to_entries(attributes), to_entries(defaults)
    both = pa.concat_tables([own, others])
    names = both["name"].combine_chunks().dictionary_encode()
    keys = pa.array(map(key, names.dictionary.to_pylist()), STRING).dictionary_encode()
    cells = both["row"].to_numpy() * len(keys) + keys.indices.take(names.indices).to_numpy()
    is_missing = ~np.isin(cells[len(own) :], cells[: len(own)])
    return from_entries(pa.concat_tables([own, others.filter(is_missing)]), len(attributes))
