"""Detects a text file's format, delimiter and header from its first lines."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import Literal

from pydantic import BaseModel

from thaw_core.errors import InputError
from thaw_core.io.readers.columns import deduplicate_names

Format = Literal["csv", "json", "python", "parquet", "delta"]

HEADER_LINES = 20
"""The header is looked for in this many lines."""
MOVIELENS = "::"
"""The delimiter of MovieLens' .dat files."""
TIME_LIKE = re.compile(r"\d{9,19}(\.\d+)?|\d{1,4}[-/.]\d\d?[-/.]\d{2,4}.*")
_DELIMITERS = (",", ";", "\t", "|")
_RATING = re.compile(r"\d\d?([.,]\d+)?")
_BOM = b"\xef\xbb\xbf"


class Layout(BaseModel, frozen=True):
    """How a file is parsed. It is stored in a `Source`, and so is part of ingest's fingerprint."""

    format: Format
    delimiter: str = ","
    header: tuple[str, ...] | None = None
    """The column names. For JSON Lines, the keys of the first lines."""
    header_line: int = 0
    """The header's line, from 1. It is 0 if the names come from a setting or are guessed."""
    is_guessed: bool = False
    """Whether the names are guessed, so that the user and item columns may be swapped."""
    is_quoted: bool = True
    """Whether quotes enclose values, or are plain text."""
    skipped: int = 0
    """The number of bytes above the header."""


def detect_json_layout(file: str, start: bytes) -> Layout:
    """Tell JSON Lines from Python literals by a file's `start`. Raise InputError for an array."""
    first = start.removeprefix(_BOM).lstrip()
    if first.startswith(b"["):
        raise InputError(
            f"{file} is one JSON array: save it with one object on each line, as jq -c '.[]' does."
        )
    # Amazon's 2014 catalogs are named .json, and hold Python literals.
    return Layout(format="python" if first.startswith(b"{'") else "json")


def detect_csv_layout(
    file: str,
    start: bytes,
    match: Callable[[Sequence[str]], object],
    given: tuple[str, ...] | None = None,
    setting: str | None = None,
) -> Layout | None:
    """Find the header and the delimiter in a file's `start`. Return None if it has no data row.

    The header is the first line that `match` accepts; `match` raises InputError for names that lack
    a needed column. If there is none, the names are those `given` by the ingest setting named
    `setting`, or else are guessed. If that fails too, raise the error of the line that came
    closest.
    """
    lines, offset = [], 0
    for line in start.splitlines(keepends=True)[:HEADER_LINES]:
        if line.removeprefix(_BOM).strip(b" \r\n" + "".join(_DELIMITERS).encode()):
            lines.append((offset, line))
        offset += len(line)
    if not lines:
        return None
    errors: list[tuple[tuple[int, int], InputError]] = []
    for offset, line in lines:
        delimiter, names = _split_line(line)
        try:
            match(deduplicate_names(names))
        except InputError as error:
            errors.append(((getattr(error, "found", 0), len(names)), error))
            continue
        if not start[offset + len(line) :].strip():
            return None
        is_recbole = all(":" in name for name in names) and delimiter == "\t"
        return Layout(
            format="csv",
            delimiter=delimiter,
            header=deduplicate_names(names),
            is_quoted=not is_recbole and delimiter != MOVIELENS,
            header_line=len(start[:offset].splitlines()) + 1,
            skipped=offset,
        )
    delimiter, first = _split_line(lines[0][1])
    header = given or _guess_header(first, delimiter, setting)
    if header is None:
        (found, _), best_error = max(errors, key=lambda each: each[0])
        fix = f" (if it has no header, list its columns in ingest.{setting})"
        raise InputError(f"{best_error}{fix if setting and not found else ''}")
    if len(header) > len(first) or any(first[len(header) :]):
        raise InputError(
            f"ingest.{setting} has {len(header)} names, and {file} has {len(first)} columns: "
            "give one name for each."
        )
    match(deduplicate_names(header))
    return Layout(
        format="csv",
        delimiter=delimiter,
        header=deduplicate_names(header),
        is_guessed=not given and delimiter != MOVIELENS,
        is_quoted=delimiter != MOVIELENS,
    )


def _split_line(line: bytes) -> tuple[str, list[str]]:
    """Return a line's most likely delimiter, and its cells."""
    text = line[: 2**16].decode("utf-8-sig", errors="replace").rstrip("\r\n")
    if re.match(r"\w+::.*::", text):
        return MOVIELENS, text.split(MOVIELENS)
    delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", text).count)
    return delimiter, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def _guess_header(row: list[str], delimiter: str, setting: str | None) -> tuple[str, ...] | None:
    """Guess the column names of a file with no header, or return None.

    It knows MovieLens' movies.dat, and the usual ratings file: two ids, perhaps a rating, and a
    time.
    """
    row = [value.strip() for value in (row if row[-1] else row[:-1])]
    if setting == "catalog_header" and (delimiter, len(row)) == (MOVIELENS, 3):
        return "item_id", "title", "genres"
    if setting != "log_header" or not row or not TIME_LIKE.fullmatch(row[-1]):
        return None
    if len(row) == 4 and _RATING.fullmatch(row[2]):
        return "user_id", "item_id", "rating", "timestamp"
    return ("user_id", "item_id", "timestamp") if len(row) == 3 else None
