"""How a text file is laid out, as its first lines tell."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import Literal

from pydantic import BaseModel

from thaw_core.errors import InputError
from thaw_core.io.readers.columns import numbered

Format = Literal["csv", "json", "python", "parquet", "delta"]

HEADER_LINES = 20
"""A header may stand this far down."""
MOVIELENS = "::"
TIME_LIKE = re.compile(r"\d{9,19}(\.\d+)?|\d{1,4}[-/.]\d\d?[-/.]\d{2,4}.*")
_DELIMITERS = (",", ";", "\t", "|")
_RATING = re.compile(r"\d\d?([.,]\d+)?")
_BOM = b"\xef\xbb\xbf"


class Layout(BaseModel, frozen=True):
    format: Format
    delimiter: str = ","
    header: tuple[str, ...] | None = None
    """The column names. Of JSON Lines, those that the first lines have."""
    header_line: int = 0
    """Counted from 1. With 0 the names are from a setting, or are a guess."""
    is_guessed: bool = False
    """The user and the item may be either way round."""
    is_quoted: bool = True
    skipped: int = 0
    """Bytes above the header."""


def detect_json_layout(file: str, start: bytes) -> Layout:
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
    """Find the header and the delimiter, or None if the file has no row.

    `match` refuses a header that lacks a needed column.
    """
    lines, offset = [], 0
    for line in start.splitlines(keepends=True)[:HEADER_LINES]:
        if line.removeprefix(_BOM).strip(b" \r\n" + "".join(_DELIMITERS).encode()):
            lines.append((offset, line))
        offset += len(line)
    if not lines:
        return None
    refusals: list[tuple[tuple[int, int], InputError]] = []
    for offset, line in lines:
        delimiter, names = _fields(line)
        try:
            match(numbered(names))
        except InputError as error:
            refusals.append(((getattr(error, "found", 0), len(names)), error))
            continue
        if not start[offset + len(line) :].strip():
            return None
        is_recbole = all(":" in name for name in names) and delimiter == "\t"
        return Layout(
            format="csv",
            delimiter=delimiter,
            header=numbered(names),
            is_quoted=not is_recbole and delimiter != MOVIELENS,
            header_line=len(start[:offset].splitlines()) + 1,
            skipped=offset,
        )
    delimiter, first = _fields(lines[0][1])
    header = given or _guessed(first, delimiter, setting)
    if header is None:
        (found, _), refusal = max(refusals, key=lambda each: each[0])
        fix = f" (if it has no header, list its columns in ingest.{setting})"
        raise InputError(f"{refusal}{fix if setting and not found else ''}")
    if len(header) > len(first) or any(first[len(header) :]):
        raise InputError(
            f"ingest.{setting} has {len(header)} names, and {file} has {len(first)} columns: "
            "give one name for each."
        )
    match(numbered(header))
    return Layout(
        format="csv",
        delimiter=delimiter,
        header=numbered(header),
        is_guessed=not given and delimiter != MOVIELENS,
        is_quoted=delimiter != MOVIELENS,
    )


def _fields(line: bytes) -> tuple[str, list[str]]:
    text = line[: 2**16].decode("utf-8-sig", errors="replace").rstrip("\r\n")
    if re.match(r"\w+::.*::", text):
        return MOVIELENS, text.split(MOVIELENS)
    delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", text).count)
    return delimiter, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def _guessed(row: list[str], delimiter: str, setting: str | None) -> tuple[str, ...] | None:
    """Two ids, perhaps a rating, and a time: the layout of Amazon's and others' ratings files."""
    row = [value.strip() for value in (row if row[-1] else row[:-1])]
    if setting == "catalog_header" and (delimiter, len(row)) == (MOVIELENS, 3):
        return "item_id", "title", "genres"
    if setting != "log_header" or not row or not TIME_LIKE.fullmatch(row[-1]):
        return None
    if len(row) == 4 and _RATING.fullmatch(row[2]):
        return "user_id", "item_id", "rating", "timestamp"
    return ("user_id", "item_id", "timestamp") if len(row) == 3 else None
