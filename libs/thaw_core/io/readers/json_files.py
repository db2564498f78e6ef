"""JSON Lines, and the Python literals of Amazon's 2014 catalogs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from thaw_core.errors import InputError
from thaw_core.io.layouts import Layout
from thaw_core.io.readers.batches import BATCH_CHARACTERS, BATCH_ROWS, Batch, as_string, dig, parsed
from thaw_core.io.readers.columns import ColumnError

Match = Callable[[Sequence[str]], dict[str, str]]
Paths = dict[str, tuple[str, ...]]
"""The keys that lead to each value, by its dotted name."""

_FIRST_LINES, _MOST_LINES = 200, 50_000
_DEPTH, _MOST_NAMES = 3, 2000


def first_names(path: str, layout: Layout, lines: Iterable[str], match: Match) -> tuple[str, ...]:
    """Collect the keys of the first lines, and of more lines while a needed one is missing."""
    paths = Paths()
    for count in (_FIRST_LINES, _MOST_LINES):
        for line in islice(lines, count):
            _add_paths(paths, parsed(line, layout.format == "python"))
        if not paths:
            continue
        try:
            match(list(paths))
            break
        except ColumnError:
            if count == _MOST_LINES:
                raise
    if not paths:
        raise InputError(
            f"{path} has no readable row: save it with one JSON object on each line, as jq -c does."
        )
    return tuple(sorted(paths, key=lambda name: (len(paths[name]), name)))


def read_batches(path: str, layout: Layout, lines: Iterable[str], match: Match) -> Iterator[Batch]:
    """A key may first appear on any line, and is matched then."""
    paths, names = Paths(), set(layout.header or ())
    columns, keys = match(sorted(names)), set[str]()
    for chunk in _chunks(lines):
        records = [parsed(line, layout.format == "python") for _, line in chunk]
        for n, record in enumerate(records):
            if not isinstance(record, dict):
                records[n] = None
            elif not keys.issuperset(record) or not paths.keys() >= set(columns.values()):
                keys.update(record)
                _add_paths(paths, record)
        if not names.issuperset(paths):
            names.update(paths)
            columns = _rematched(path, columns, match(sorted(names)))
        yield _batch(chunk, records, {c: paths.get(name, (name,)) for c, name in columns.items()})


def _rematched(path: str, before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    for column in before.keys() & {"user_id", "item_id", "timestamp"}:
        if before[column] != after[column]:
            raise InputError(
                f"{path} has {before[column]!r} in its first lines and {after[column]!r} later: "
                f"name the one that is its {column} in ingest.columns."
            )
    return after | before


def _chunks(lines: Iterable[str]) -> Iterator[list[tuple[int, str]]]:
    chunk, size = [], 0
    for numbered in enumerate(lines, 1):
        chunk.append(numbered)
        size += len(numbered[1])
        if len(chunk) == BATCH_ROWS or size > BATCH_CHARACTERS // 4:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _batch(chunk: list[tuple[int, str]], records: list[Any], paths: Paths) -> Batch:
    columns: dict[str, list[str | None]] = {column: [] for column in paths}
    malformed = []
    for (_, line), record in zip(chunk, records, strict=True):
        try:
            values = [as_string(dig(record, path)) for path in paths.values()]
        except RecursionError:
            record, values = None, [None] * len(paths)
        for column, value in zip(columns.values(), values, strict=True):
            column.append(value)
        malformed.append((line.strip() or None) if record is None else None)
    return Batch(
        {column: pa.array(values, pa.string()) for column, values in columns.items()},
        pa.array([number for number, _ in chunk], pa.int64()),
        pa.array(malformed, pa.string()),
    )


def _add_paths(paths: Paths, value: object, above: tuple[str, ...] = ()) -> None:
    if isinstance(value, list) and above and value and isinstance(value[0], dict):
        value = value[0]
    if not isinstance(value, dict) or len(above) == _DEPTH:
        return
    for key, inner in value.items():
        is_wanted = not above or len(paths) < _MOST_NAMES
        if isinstance(key, str) and is_wanted and not (above and key.startswith("$")):
            paths.setdefault(as_string(".".join([*above, key])) or "", (*above, key))
            _add_paths(paths, inner, (*above, key))
