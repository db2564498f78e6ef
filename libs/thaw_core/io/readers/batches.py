"""The batch of raw rows that every file reader yields, and conversions of its values."""

import ast
import json
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

BATCH_ROWS = 2**16
BATCH_CHARACTERS = 2**24
HEADER = "header"
"""The name of an extra column, which holds the text of each row that repeats the header."""
NESTED = r"""^(\[\s*(["'\d{\[].*)?\]|\{\s*(["'].*)?\})$"""
"""Matches a list or an object that is written as text."""
SPACE = " \t\r\n\xa0\ufeff\0"
"""The characters that are trimmed from a cell."""


@dataclass
class RawBatch:
    """Rows under thaw's column names, whose values are not yet parsed or validated."""

    columns: dict[str, pa.Array]
    """Strings, or timestamps where the file has them as such."""
    lines: pa.Array
    """The line or row at which each row starts in its file, from 1."""
    malformed: pa.Array
    """The text of a row that could not be parsed, or null."""
    attributes: pa.Array
    """Each row's cells in the columns that are attributes, under the file's names."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> pa.Array:
        """Return a column, which is all null if the file lacks it."""
        return self.columns[name] if name in self.columns else pa.nulls(len(self), pa.string())

    def take(self, rows: pa.Array) -> "RawBatch":
        columns = {name: values.take(rows) for name, values in self.columns.items()}
        others = self.lines, self.malformed, self.attributes
        return RawBatch(columns, *(values.take(rows) for values in others))


def map_distinct(values: pa.Array, convert: Callable[[Any], Any], to: pa.DataType) -> pa.Array:
    """Apply a function to a column, once for each distinct value. Null stays null."""
    encoded = values.dictionary_encode()
    return pa.array(list(map(convert, encoded.dictionary.to_pylist())), to).take(encoded.indices)


def matches(values: pa.Array, pattern: str) -> pa.Array:
    """Test each value against a regular expression. Null gives false."""
    return pc.match_substring_regex(values, pattern).fill_null(False)


def as_strings(values: Iterable[object]) -> pa.Array:
    return pa.array(list(map(as_string, values)), pa.string())


def as_string(value: object) -> str | None:
    """Convert a value of any type to text: 17.0 to 17, bytes to a UUID, a list to JSON."""
    match value:
        case str():  # JSON can hold half of a surrogate pair, and UTF-8 cannot
            return value if value.isascii() else value.encode(errors="backslashreplace").decode()
        case None:
            return None
        case float() if math.isnan(value):
            return None
        case float() if value.is_integer():
            return str(int(value)) if abs(value) < 2**53 else f"{value:.16e}"
        case Decimal():
            return str(int(value)) if value == int(value) else f"{value:f}"
        case bytes():
            return _decode_bytes(value)
        case dict() if len(value) == 1 and str(next(iter(value))).startswith("$"):
            return as_string(*value.values())  # MongoDB's {"$oid": ...} and {"$date": ...}
        case dict() | list() | tuple():
            return json.dumps(value, default=as_string, skipkeys=True)
    return str(value)


def _decode_bytes(value: bytes) -> str:
    """Decode bytes as text, which older Parquet writers store so, or else as a UUID or hex."""
    text = value.decode(errors="replace")
    if "\ufffd" not in text and "".join(text.split()).isprintable():
        return text
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()


_JSON = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def parse_nested(text: str, allow_literal: bool = True) -> Any:
    """Parse JSON, keeping numbers as text, or else a Python literal. Return None if both fail."""
    for parse in (_JSON.decode, ast.literal_eval)[: 1 + allow_literal]:
        try:
            return parse(text)
        except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
            continue
    return None


def get_nested(value: object, path: Sequence[str]) -> object:
    """Look up a path of keys in a nested value. In a list, look it up in each entry."""
    if not path:
        return value
    if isinstance(value, list):
        return [get_nested(entry, path) if isinstance(entry, dict) else None for entry in value]
    return get_nested(value.get(path[0]), path[1:]) if isinstance(value, dict) else None


def explode_items(batch: RawBatch, shared: Collection[str]) -> RawBatch:
    """Turn a row whose `item_id` is a list into one row for each item.

    Other lists of the same length are split with it, except in the `shared` columns.
    """
    if not pc.any(is_list := matches(batch["item_id"], r"^\s*\[")).as_py():
        return batch
    baskets = [
        parse_nested(text) if listed else None
        for text, listed in zip(batch["item_id"].to_pylist(), is_list.to_pylist(), strict=True)
    ]
    sizes = [len(basket) if isinstance(basket, list) else 0 for basket in baskets]
    rows = [row for row, size in enumerate(sizes) for _ in range(max(size, 1))]
    exploded = batch.take(pa.array(rows, pa.int64()))
    for name, values in batch.columns.items():
        if (
            name not in shared
            and values.type == pa.string()
            and pc.any(matches(values, r"^\s*\[")).as_py()
        ):
            pairs = zip(values.to_pylist(), sizes, strict=True)
            exploded.columns[name] = as_strings(e for pair in pairs for e in _entries(*pair))
    return exploded


def _entries(text: str | None, size: int) -> Sequence[object]:
    """Return a cell's value for each of `size` items: its list's entries, or itself repeated."""
    found = parse_nested(text) if size and text and text.lstrip().startswith("[") else None
    return found if isinstance(found, list) and len(found) == size else [text] * max(size, 1)
