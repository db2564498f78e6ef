"""The ids to forget: reading them from a list or a table, and finding them in data."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from thaw_core.errors import InputError
from thaw_core.io.readers import folders
from thaw_core.io.readers.batches import as_string
from thaw_core.io.readers.columns import USUAL_NAMES, normalize_name
from thaw_core.io.readers.ids import read_ids
from thaw_core.io.readers.lines import read_lines
from thaw_core.io.sources import as_input_error
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Ingest

GivenUsers: TypeAlias = str | Path | Iterable[str | int] | pd.DataFrame | pa.Table

_IDS_PER_PATTERN = 1000
"""RE2 limits the size of a pattern."""
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class UserIds:
    """Some users, each under the id that was given and under the one that ingest makes of it."""

    normalized: dict[str, str]

    @classmethod
    def read(cls, given: GivenUsers, settings: Ingest) -> Self:
        """Raise InputError if a file cannot be read, or there is no id or no column of ids."""
        column = settings.columns.user_id
        if isinstance(given, str | Path):
            name, values = str(given), list(_read_files(StoredPath.of_input(given), column))
        elif isinstance(given, pd.DataFrame | pa.Table):
            name, frame = "The table of users", _as_frame(given)
            values = frame[_user_column(name, list(frame.columns), column)].dropna().tolist()
        else:
            name, values = "The list of users", list(given)
        texts = ((as_string(value) or "").strip() for value in values)
        ids = list(dict.fromkeys(filter(None, texts)))
        if not ids:
            raise InputError(f"{name} holds no id: give one user id on each line.")
        read = read_ids(pa.array(ids, pa.string()), "user_id", name, settings).to_pylist()
        return cls({text: clean or text for text, clean in zip(ids, read, strict=True)})

    @cached_property
    def spellings(self) -> frozenset[str]:
        return frozenset([*self.normalized, *self.normalized.values()])

    @cached_property
    def array(self) -> pa.Array:
        return pa.array(sorted(self.spellings), pa.string())

    def split(self, found: set[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the given ids that are among those `found`, and the others."""
        present = {text for text, clean in self.normalized.items() if {text, clean} & found}
        return (
            tuple(text for text in self.normalized if text in present),
            tuple(text for text in self.normalized if text not in present),
        )

    def are_in(self, texts: pa.Array) -> bool:
        """Whether any text has one of the ids as a word of its own, plain or escaped for JSON."""
        escaped = (json.dumps(text)[1:-1] for text in self.spellings)
        words = [re.escape(text) for text in {*self.spellings, *escaped}]
        for start in range(0, len(words), _IDS_PER_PATTERN):
            choices = "|".join(words[start : start + _IDS_PER_PATTERN])
            pattern = rf"(^|[^0-9A-Za-z]|\\[nt])({choices})($|[^0-9A-Za-z])"
            if pc.any(pc.match_substring_regex(texts, pattern)).as_py():
                return True
        return False


def _as_frame(rows: pd.DataFrame | pa.Table) -> pd.DataFrame:
    frame = rows.to_pandas(integer_object_nulls=True) if isinstance(rows, pa.Table) else rows
    has_named_index = any(frame.index.names) and not set(frame.index.names) & set(frame.columns)
    return (frame.reset_index() if has_named_index else frame).rename(columns=str)


def _find_user_column(header: Sequence[str], configured: str | None) -> str | None:
    """A column that is named just `id` may number the requests, so it counts only if alone."""
    usual = [configured or "", *USUAL_NAMES["interactions"]["user_id"]]
    names = {normalize_name(name): name for name in header}
    wanted = map(normalize_name, [*usual, "id"] if len(header) == 1 else usual)
    return next((names[name] for name in wanted if name and name in names), None)


def _user_column(file: str, header: Sequence[str], configured: str | None) -> str:
    if found := header[0] if len(header) == 1 else _find_user_column(header, configured):
        return found
    # The names are not quoted: in a file with no header they are somebody's data.
    raise InputError(
        f"{file} has {len(header)} columns, and none is named user_id: name one so, give its name "
        "with --set ingest.columns.user_id=NAME, or give one id on each line."
    )


def _read_files(location: StoredPath, column: str | None) -> Iterator[object]:
    with as_input_error(location.text):
        if not location.files:
            raise InputError(f"{location.text} does not exist: check the path in --users.")
        if location.is_delta:  # whose old files would name other users
            raise InputError(f"{location.text} is a Delta table: give --users a file.")
        for path in (file.path for file in folders.data_files(location)):
            with location.open_seekable(path) as file:
                magic = file.read(4)
                if magic == b"PAR1":
                    rows = pq.read_table(file)
                    yield from rows[_user_column(path, rows.column_names, column)].to_pylist()
                    continue
            if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{path} is a workbook or an archive: save it as CSV.")
            lines = [line for line in read_lines(location, path) if line.strip()]
            yield from _read_text(path, lines, column)


def _read_text(file: str, lines: list[str], column: str | None) -> list[object]:
    if re.match(r'\s*(\[|\{\s*")', "".join(lines[:2])):  # a GUID may start with a brace too
        return _read_json(file, lines, column)
    for delimiter in _DELIMITERS:
        header, *rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)) or [[]]
        is_split = len(header) > 1 or delimiter == ","
        if is_split and (name := _find_user_column(header, column)):
            place = header.index(name)
            return [cell for row in rows for cell in row[place : place + 1]]
    # With no header, a bar is part of an id, as in auth0|17.
    delimiter = max(_DELIMITERS[:-1], key="".join(lines[:1]).count)
    cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [[cell for cell in row if cell.strip()] for row in cells]
    if len(rows) > 1 and (width := max(map(len, rows))) > 1:
        _user_column(file, [""] * width, column)
    return [cell for row in rows for cell in row]


def _read_json(file: str, lines: list[str], column: str | None) -> list[object]:
    """Read one array, of ids or of objects; one object; or an object on each line."""
    is_whole = lines[0].lstrip().startswith("[") or not lines[0].rstrip().endswith("}")
    try:
        parsed = [json.loads(text) for text in (["".join(lines)] if is_whole else lines)]
    except json.JSONDecodeError as error:
        raise InputError(f"{file} is not valid JSON ({error.msg}): mend it.") from error
    entries = parsed[0] if isinstance(parsed[0], list) else parsed
    values = [
        entry[_user_column(file, list(entry), column)] if isinstance(entry, dict) else entry
        for entry in entries
    ]
    return [each for value in values for each in (value if isinstance(value, list) else [value])]
