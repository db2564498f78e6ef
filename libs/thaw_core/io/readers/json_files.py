"""Reads JSON Lines, and the Python literals of Amazon's 2014 catalogs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from thaw_core.data.schemas import ATTRIBUTES
from thaw_core.errors import InputError
from thaw_core.io.layouts import Layout
from thaw_core.io.readers.batches import (
    BATCH_CHARACTERS,
    BATCH_ROWS,
    RawBatch,
    as_string,
    get_nested,
    parse_nested,
)
from thaw_core.io.readers.columns import ColumnError

Match = Callable[[Sequence[str]], dict[str, str]]
"""Maps thaw's columns to some of these names, or raises ColumnError."""
Choose = Callable[[Iterable[str], dict[str, str]], list[str]]
"""Selects the attributes among top-level keys, given the result of `Match`."""
Paths = dict[str, tuple[str, ...]]
"""The keys that lead to each value, by its dotted name."""

_FIRST_LINES, _MAX_LINES = 200, 50_000
_MAX_DEPTH, _MAX_NAMES = 3, 2000


def sample_names(path: str, layout: Layout, lines: Iterable[str], match: Match) -> tuple[str, ...]:
    """Collect the dotted keys of the first lines, reading further while a needed one is missing."""
    paths = Paths()
    for count in (_FIRST_LINES, _MAX_LINES):
        for line in islice(lines, count):
            _add_paths(paths, parse_nested(line, layout.format == "python"))
        if not paths:
            continue
        try:
            match(list(paths))
            break
        except ColumnError:
            if count == _MAX_LINES:
                raise
    if not paths:
        raise InputError(
            f"{path} has no readable row: save it with one JSON object on each line, as jq -c does."
        )
    return tuple(sorted(paths, key=lambda name: (len(paths[name]), name)))


def read_batches(
    path: str, layout: Layout, lines: Iterable[str], match: Match, choose: Choose
) -> Iterator[RawBatch]:
    """Parse the lines as batches. A key that first appears late in the file is matched then."""
    paths, names = Paths(), set(layout.header or ())
    columns, keys = match(sorted(names)), set[str]()
    for chunk in _chunk_lines(lines):
        records = [parse_nested(line, layout.format == "python") for _, line in chunk]
        for n, record in enumerate(records):
            if not isinstance(record, dict):
                records[n] = None
            elif not keys.issuperset(record) or not paths.keys() >= set(columns.values()):
                keys.update(record)
                _add_paths(paths, record)
        if not names.issuperset(paths):
            names.update(paths)
            columns = _merge_matches(path, columns, match(sorted(names)))
        wanted = {column: paths.get(name, (name,)) for column, name in columns.items()}
        attributes = choose((key for key in keys if isinstance(key, str)), columns)
        yield _build_batch(chunk, records, wanted, set(attributes))


def _merge_matches(path: str, before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """Add newly matched columns. Raise InputError if the user, item or time column would change."""
    for column in before.keys() & {"user_id", "item_id", "timestamp"}:
        if before[column] != after[column]:
            raise InputError(
                f"{path} has {before[column]!r} in its first lines and {after[column]!r} later: "
                f"name the one that is its {column} in ingest.columns."
            )
    return after | before


def _chunk_lines(lines: Iterable[str]) -> Iterator[list[tuple[int, str]]]:
    chunk, size = [], 0
    for entry in enumerate(lines, 1):
        chunk.append(entry)
        size += len(entry[1])
        if len(chunk) == BATCH_ROWS or size > BATCH_CHARACTERS // 4:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _build_batch(
    chunk: list[tuple[int, str]], records: list[Any], paths: Paths, attributes: set[str]
) -> RawBatch:
    columns: dict[str, list[str | None]] = {column: [] for column in paths}
    malformed, pairs = [], []
    for (_, line), record in zip(chunk, records, strict=True):
        try:
            values = [as_string(get_nested(record, path)) for path in paths.values()]
            keys = filter(attributes.__contains__, record) if record and attributes else ()
            cells = [(as_string(key), as_string(record[key])) for key in keys]
        except RecursionError:
            record, values, cells = None, [None] * len(paths), []
        pairs.append(cells)
        for column, value in zip(columns.values(), values, strict=True):
            column.append(value)
        malformed.append((line.strip() or None) if record is None else None)
    return RawBatch(
        {column: pa.array(values, pa.string()) for column, values in columns.items()},
        pa.array([number for number, _ in chunk], pa.int64()),
        pa.array(malformed, pa.string()),
        pa.array(pairs, ATTRIBUTES),
    )


def _add_paths(paths: Paths, value: object, prefix: tuple[str, ...] = ()) -> None:
    """Add a record's keys to `paths`, nested ones too. A list is represented by its first entry."""
    if isinstance(value, list) and prefix and value and isinstance(value[0], dict):
        value = value[0]
    if not isinstance(value, dict) or len(prefix) == _MAX_DEPTH:
        return
    for key, inner in value.items():
        is_wanted = not prefix or len(paths) < _MAX_NAMES
        if isinstance(key, str) and is_wanted and not (prefix and key.startswith("$")):
            paths.setdefault(as_string(".".join([*prefix, key])) or "", (*prefix, key))
            _add_paths(paths, inner, (*prefix, key))
