"""Rows as every reader gives them: under thaw's column names, and as text that is yet unchecked."""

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
"""A column with the text of each row that repeats the header."""
NESTED = r"""^(\[\s*(["'\d{\[].*)?\]|\{\s*(["'].*)?\})$"""
"""A list or an object that is written as text."""


@dataclass
class Batch:
    columns: dict[str, pa.Array]
    """Strings, or timestamps where the file has them as such."""
    lines: pa.Array
    """Where each row starts in its file, from 1."""
    malformed: pa.Array
    """The text of a row that could not be parsed, or null."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> pa.Array:
        """A column, which is all null if the file lacks it."""
        return self.columns[name] if name in self.columns else pa.nulls(len(self), pa.string())

    def take(self, rows: pa.Array) -> "Batch":
        columns = {name: values.take(rows) for name, values in self.columns.items()}
        return Batch(columns, self.lines.take(rows), self.malformed.take(rows))


def each_distinct(values: pa.Array, convert: Callable[[Any], Any], to: pa.DataType) -> pa.Array:
    """Apply a function to a column, once for each distinct value. Null stays null."""
    encoded = values.dictionary_encode()
    return pa.array(list(map(convert, encoded.dictionary.to_pylist())), to).take(encoded.indices)


def matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, pattern).fill_null(False)


def as_strings(values: Iterable[object]) -> pa.Array:
    return pa.array(list(map(as_string, values)), pa.string())


def as_string(value: object) -> str | None:
    """Write a value of any type as text: 17.0 as 17, bytes as a UUID, a list as JSON."""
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
            return _decoded(value)
        case dict() if len(value) == 1 and str(next(iter(value))).startswith("$"):
            return as_string(*value.values())  # MongoDB's {"$oid": ...} and {"$date": ...}
        case dict() | list() | tuple():
            return json.dumps(value, default=as_string, skipkeys=True)
    return str(value)


def _decoded(value: bytes) -> str:
    """Older Parquet writers store text as bytes too."""
    text = value.decode(errors="replace")
    if "\ufffd" not in text and "".join(text.split()).isprintable():
        return text
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()


_JSON = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def parsed(text: str, is_literal: bool = True) -> Any:
    """JSON, whose numbers keep their digits, or a Python literal. None if it is neither."""
    for parse in (_JSON.decode, ast.literal_eval)[: 1 + is_literal]:
        try:
            return parse(text)
        except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
            continue
    return None


def dig(value: object, path: Sequence[str]) -> object:
    """Follow keys into a nested value. In a list, follow them into each entry."""
    if not path:
        return value
    if isinstance(value, list):
        return [dig(entry, path) if isinstance(entry, dict) else None for entry in value]
    return dig(value.get(path[0]), path[1:]) if isinstance(value, dict) else None


def one_row_for_each_item(batch: Batch, shared: Collection[str]) -> Batch:
    """Unnest lists of items. A list of the same length goes with them, unless it is `shared`."""
    if not pc.any(is_list := matches(batch["item_id"], r"^\s*\[")).as_py():
        return batch
    baskets = [
        parsed(text) if listed else None
        for text, listed in zip(batch["item_id"].to_pylist(), is_list.to_pylist(), strict=True)
    ]
    sizes = [len(basket) if isinstance(basket, list) else 0 for basket in baskets]
    rows = [row for row, size in enumerate(sizes) for _ in range(max(size, 1))]
    spread = batch.take(pa.array(rows, pa.int64()))
    for name, values in batch.columns.items():
        if (
            name not in shared
            and values.type == pa.string()
            and pc.any(matches(values, r"^\s*\[")).as_py()
        ):
            pairs = zip(values.to_pylist(), sizes, strict=True)
            spread.columns[name] = as_strings(e for pair in pairs for e in _entries(*pair))
    return spread


def _entries(text: str | None, size: int) -> Sequence[object]:
    found = parsed(text) if size and text and text.lstrip().startswith("[") else None
    return found if isinstance(found, list) and len(found) == size else [text] * max(size, 1)
