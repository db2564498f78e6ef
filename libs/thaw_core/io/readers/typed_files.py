"""Reads Parquet and Delta: only the columns that thaw uses, and each file by its own schema."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import QueryBuilder

from thaw_core.data.attributes import from_columns
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.io.readers.attribute_cells import MAX_VALUES
from thaw_core.io.readers.batches import BATCH_ROWS, RawBatch, as_string, as_strings, get_nested
from thaw_core.io.readers.columns import DATE, deduplicate_names
from thaw_core.io.storage import StoredPath

_TIMES = ("timestamp", DATE, "launched_at")
_EXACT = ("user_id", "item_id", *_TIMES)
"""Columns in which a rounded float is an error."""
_CASTABLE_TO_STRING = (pa.string(), pa.large_string(), pa.string_view(), pa.int32(), pa.int64())
_PLAIN_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
"""The Delta reader features with which a table's files can still be read as plain Parquet."""


def column_paths(fields: Iterable[pa.Field]) -> dict[str, tuple[str, ...]]:
    """Map each column's dotted name, nested ones too, to the field names that lead to it."""
    fields, paths = list(fields), dict[str, tuple[str, ...]]()
    for name, field in zip(
        deduplicate_names([field.name for field in fields]), fields, strict=True
    ):
        paths[name] = (field.name,)
        kind = getattr(field.type, "value_type", field.type)
        if pa.types.is_struct(kind):
            paths |= {f"{name}.{n}": (field.name, *path) for n, path in column_paths(kind).items()}
    return paths


def plain_columns(schema: pa.Schema) -> list[str]:
    """List the top-level columns that may be attributes: those that hold no objects."""

    def is_plain(kind: pa.DataType) -> bool:
        is_wrapper = hasattr(kind, "value_type") and not pa.types.is_map(kind)
        return is_plain(kind.value_type) if is_wrapper else not pa.types.is_nested(kind)

    return [field.name for field in schema if is_plain(field.type)]


def read_parquet(
    location: StoredPath,
    path: str,
    columns: dict[str, str],
    attributes: Collection[str],
    row_groups: Sequence[int] | None,
) -> Iterator[RawBatch]:
    """Read `columns`, which maps thaw's names to the file's, and `attributes`, by row groups."""
    with location.open_seekable(path) as stream:
        file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
        paths = column_paths(file.schema_arrow)
        wanted = {column: paths[name] for column, name in columns.items() if name in paths}
        others = _select_plain(file.schema_arrow, attributes)
        names = sorted({*others, *(path[0] for path in wanted.values())})
        before = range(row_groups[0] if row_groups else 0)
        start = sum(file.metadata.row_group(n).num_rows for n in before)
        rows = file.iter_batches(BATCH_ROWS, row_groups, names, use_threads=False)
        yield from _convert_batches(path, rows, wanted, others, start)


def delta_columns(location: StoredPath) -> tuple[str, ...]:
    return tuple(column_paths(pa.schema(tables.open_table(location.text).schema().to_arrow())))


def delta_files(location: StoredPath) -> dict[str, dict[str, str | None]] | None:
    """Map a Delta table's current files to their partition values.

    Return None if the files cannot be read as plain Parquet: with deletion vectors or column
    mapping, or in a shallow clone.
    """
    table = tables.open_table(location.text)
    protocol, keys = table.protocol(), table.metadata().partition_columns
    if protocol.min_reader_version == 2 or set(protocol.reader_features or ()) - _PLAIN_FEATURES:
        return None
    added = pa.table(table.get_add_actions(flatten=True))
    files = {
        unquote(row["path"]): {key: as_string(row[f"partition.{key}"]) for key in keys}
        for row in added.select(["path", *(f"partition.{key}" for key in keys)]).to_pylist()
    }
    if any(":/" in name or name.startswith("/") for name in files):  # a shallow clone
        return None
    return {f"{location.base}/{name}": files[name] for name in sorted(files)}


def read_delta(
    location: StoredPath, columns: dict[str, str], attributes: Collection[str]
) -> Iterator[RawBatch]:
    """Scan a whole table through deltalake's own engine."""
    table = tables.open_table(location.text)
    schema = pa.schema(table.schema().to_arrow())
    paths, others = column_paths(schema), _select_plain(schema, attributes)
    wanted = {column: paths[name] for column, name in columns.items()}
    fields = {*others, *(path[0] for path in wanted.values())}
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in fields)
    rows = QueryBuilder().register("rows", table).execute(f"select {names} from rows")
    batches = pa.RecordBatchReader.from_stream(rows)
    return _convert_batches(location.text, batches, wanted, others, 0)


def _select_plain(schema: pa.Schema, attributes: Collection[str]) -> list[str]:
    return [name for name in plain_columns(schema) if name.strip() in attributes]


def _convert_batches(
    file: str,
    batches: Iterable[pa.RecordBatch],
    paths: dict[str, tuple[str, ...]],
    attributes: list[str],
    start: int,
) -> Iterator[RawBatch]:
    for rows in batches:
        columns = {
            column: _convert_column(
                file, column, path, rows.column(rows.schema.names.index(path[0]))
            )
            for column, path in paths.items()
        }
        lines = pa.array(np.arange(start, start := start + len(rows)) + 1)
        cells = {
            name.strip(): _convert_attribute(rows.column(rows.schema.names.index(name)))
            for name in attributes
        }
        malformed = pa.nulls(len(rows), pa.string())
        yield RawBatch(columns, lines, malformed, from_columns(cells, len(rows)))


def _convert_attribute(values: pa.Array) -> pa.Array:
    """Convert a column to the text that a CSV file would hold."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if kind in _CASTABLE_TO_STRING:
        values.validate(full=True)  # checks that the text is UTF-8
        return values.cast(pa.string())
    if pa.types.is_temporal(kind):
        return pc.replace_substring_regex(values.cast(pa.string()), r"\.0+(\D|$)", r"\1")
    if kind == pa.float32():  # or 0.1 would be 0.10000000149
        values = values.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_nested(kind):
        return as_strings(
            c.as_py() if c.is_valid and len(c) <= MAX_VALUES else None for c in values
        )
    return as_strings(values.to_pylist())


def _convert_column(file: str, column: str, path: tuple[str, ...], values: pa.Array) -> pa.Array:
    """Convert a column to strings, unless it holds native times. Raise for rounded float32s."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if column in _TIMES and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return values
    if pa.types.is_floating(kind):
        is_rounded = kind.bit_width < 64 and (pc.max(pc.abs(values)).as_py() or 0) >= 2**24
        if is_rounded and column in _EXACT:
            raise InputError(
                f"The column {path[0]!r} of {file} is float32, which has lost the last digits of "
                "its values: export it again from its source, as int64, text or timestamps."
            )
    elif kind in _CASTABLE_TO_STRING:
        values.validate(full=True)  # checks that the text is UTF-8
        return values.cast(pa.string())
    return as_strings(
        get_nested(value, path[1:]) for value in values.to_pylist(maps_as_pydicts="lossy")
    )
