"""Drops the rows that repeat an id, and turns dropped rows into those of the rejected table."""

import json
from collections import Counter
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.schemas import REJECTED, STRING, TIME
from thaw_core.io.readers.batches import map_distinct
from thaw_core.io.readers.columns import Kind
from thaw_core.io.readers.rows import CONFLICT, DUPLICATE

KEPT = ""
"""Stands for the rows that are kept, among counts of rows by their reason for being dropped."""


def mark_duplicates(
    rows: pa.Table,
    columns: list[str],
    rank: Callable[[pa.Table], list[pa.ChunkedArray]] = lambda rows: [],
) -> pa.Table:
    """Give a `reason` to all but one of the rows that have one id, the first of `columns`.

    The row that is kept is the least by the sort keys that `rank` returns, or else the one with the
    most attributes. The order of the rows does not matter.
    """
    key, is_valid = columns[0], rows["reason"].is_null()
    counts = rows[key].filter(is_valid).value_counts()
    repeats = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(repeats):
        return rows
    is_repeated = pc.and_(is_valid, pc.is_in(rows[key], repeats))
    repeated = rows.filter(is_repeated)
    pairs = repeated["attributes"]
    texts = pa.array(map(str, pairs.to_pylist()), STRING)
    content = repeated.select(columns).append_column("attributes", texts)
    keys = [
        repeated[key],
        *rank(repeated),
        pc.negate(pc.list_value_length(pairs)),
        *content.columns,
    ]
    names = list(map(str, range(len(keys))))
    order = pc.sort_indices(pa.table(keys, names), [(name, "ascending") for name in names])
    content = content.take(order)
    ids = pc.index_in(content[key], content[key].unique()).to_numpy()
    first = np.searchsorted(ids, ids)
    is_same = reduce(pc.and_, map(_equal, content.columns, content.take(first).columns))
    reasons = pc.if_else(is_same, DUPLICATE, CONFLICT.format(key))
    reasons = pc.if_else(first == np.arange(len(first)), None, reasons)
    marked = repeated.take(order).set_column(rows.column_names.index("reason"), "reason", reasons)
    return pa.concat_tables([rows.filter(pc.invert(is_repeated)), marked])


def _equal(left: pa.ChunkedArray, right: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.coalesce(pc.equal(left, right), pc.and_(left.is_null(), right.is_null()))


def count_reasons(rows: pa.Table) -> Counter[str]:
    """Count rows by their `reason`, and those with none as `KEPT`."""
    counts = rows["reason"].fill_null(KEPT).value_counts().to_pylist()
    return Counter({each["values"]: each["counts"] for each in counts})


def rejected_rows(kind: Kind, rows: pa.Table, shown: list[str]) -> pa.Table:
    """Convert the rows that have a `reason` to the rejected table's.

    A row that parsed well and was dropped later, such as a duplicate, has no raw text or place. It
    is stored as JSON of its `shown` columns.
    """
    rows = rows.filter(rows["reason"].is_valid())
    members = (_json_member(name, rows[name].combine_chunks()) for name in shown)
    joined = pc.binary_join_element_wise("", *members, "}", "", null_handling="replace")
    text = pc.coalesce(rows["row"], pc.utf8_replace_slice(joined, 0, 1, "{"))
    return pa.table(
        [pa.repeat(kind, len(rows)), rows["reason"], text, rows["place"]], schema=REJECTED
    )


def _json_member(name: str, values: pa.Array) -> pa.Array:
    """Write each value as `,"name":value`. Null stays null."""
    if values.type == TIME:
        times = values.cast(pa.timestamp("ms"), safe=False).cast(STRING)
        texts = ['"', pc.replace_substring(times, " ", "T"), 'Z"']
    else:
        texts = [map_distinct(values, partial(json.dumps, ensure_ascii=False), STRING)]
    return pc.binary_join_element_wise(f',"{name}":', *texts, "")
