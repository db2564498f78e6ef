"""Chooses the columns of a file that are attributes, and parses their cells."""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data import attributes
from thaw_core.data.schemas import STRINGS
from thaw_core.data.strings import canonical
from thaw_core.io.readers.batches import NESTED, SPACE, as_string, map_distinct, parse_nested
from thaw_core.io.readers.columns import USUAL_NAMES, Kind, normalize_name
from thaw_core.io.readers.values import BLANKS
from thaw_core.settings import Ingest

VALUE_LENGTH = 200
MAX_VALUES = 300
"""A longer list is something like an embedding, and gives no attribute."""

_NESTED = re.compile(NESTED, re.DOTALL)
_LEFT_OUT = {"items": ("title", "description", "image"), "users": ("user_id",)}


def choose(kind: Kind, names: Iterable[str], found: dict[str, str], settings: Ingest) -> list[str]:
    """Select the attributes among a file's top-level `names`.

    `found` maps thaw's columns to the file's. Of a log, only columns about the item are selected.
    """
    if kind != "interactions":
        left_out = {found.get(column) for column in _LEFT_OUT[kind]}
        return [name for name in names if name and name not in left_out]
    usual = [*USUAL_NAMES[kind]["categories"], *USUAL_NAMES[kind]["brand"], *settings.item_columns]
    wanted, matched = set(map(normalize_name, usual)), {found.get("categories"), found.get("brand")}
    return [name for name in names if name in matched or normalize_name(name) in wanted]


def parse(cells: pa.Array) -> pa.Array:
    """Turn attributes that hold whole cells into ones that hold the cells' values."""
    entries = attributes.to_entries(cells)
    values = map_distinct(entries["value"].combine_chunks(), read_values, STRINGS)
    entries = entries.select(["row", "name"]).take(pc.list_parent_indices(values))
    return attributes.from_entries(entries.append_column("value", values.flatten()), len(cells))


def read_values(cell: object) -> list[str]:
    """Return a cell's values as text: one, none for a blank or an object, or those of a list.

    Numbers lose the zeros at the end of their fraction, and booleans are in lower case.
    """
    text = (as_string(cell) or "").strip(SPACE)
    nested = parse_nested(text) if _NESTED.match(text) else None
    elements = list(_flatten(nested if isinstance(nested, list | dict) else text))
    if len(elements) > MAX_VALUES:
        return []
    values = (canonical(each) for each in elements if each not in BLANKS)
    return list(dict.fromkeys(value for value in values if 0 < len(value) <= VALUE_LENGTH))


def _flatten(value: object, depth: int = 8) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for entry in value if depth else ():
            yield from _flatten(entry, depth - 1)
    elif not isinstance(value, dict):
        yield (as_string(value) or "").strip(SPACE)
