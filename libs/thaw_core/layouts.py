"""How a text file is laid out, as its first lines tell."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import Literal

from pydantic import BaseModel

from thaw_core.errors import InputError

Format = Literal["csv", "json", "python", "parquet", "delta"]

LINE_BYTES = 2**23
"""The longest line that thaw reads."""
HEADER_LINES = 20
"""A header may stand this far down."""
_DELIMITERS = ",;\t|"
_TIME = re.compile(r"\d{9,19}(\.\d+)?|\d{1,4}[-/.]\d\d?[-/.]\d{2,4}.*")
_RATING = re.compile(r"\d\d?([.,]\d+)?")


class Layout(BaseModel, frozen=True):
    format: Format
    delimiter: str = ","
    header: tuple[str, ...] | None = None
    """A CSV file's column names."""
    has_header: bool = True
    """If not, the names are from a setting, or are a guess."""
    is_guessed: bool = False
    """The user and the item may be either way round."""
    is_quoted: bool = True
    line_end: str = "\n"
    """A carriage return before it is trimmed as white space, so a file may mix the two."""
    skipped: int = 0
    """Bytes above the header."""


def too_long(file: str) -> InputError:
    return InputError(
        f"{file} has a line of more than {LINE_BYTES // 2**20} MB, which is thaw's limit: save it "
        "with one row on each line, and without columns that hold whole files."
    )


def json_layout(file: str, start: bytes) -> Layout:
    first = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if first.startswith(b"["):
        raise InputError(f"{file} is one JSON array: save it with one object on each line.")
    # Amazon's 2014 catalogs are named .json, and hold Python literals.
    return Layout(format="python" if first.startswith(b"{'") else "json")


def csv_layout(
    file: str,
    start: bytes,
    match: Callable[[Sequence[str]], object],
    given: tuple[str, ...] | None,
    setting: str,
) -> Layout | None:
    """None if the file has no row. `match` refuses a header that lacks a needed column."""
    lines, offset = [], 0
    for line in start.splitlines(keepends=True)[:HEADER_LINES]:
        if line.removeprefix(b"\xef\xbb\xbf").strip(b" \r\n" + _DELIMITERS.encode()):
            lines.append((offset, line))
        offset += len(line)
    refusals: list[tuple[int, InputError]] = []
    for n, (offset, line) in enumerate(lines):
        delimiter, names = _fields(line)
        try:
            match(names)
        except InputError as error:
            refusals.append((len(names), error))
            continue
        if not start[offset + len(line) :].strip():
            return None
        for _, row in lines[
            n + 1 : n + 2
        ]:  # some programs end the rows or the header with a delimiter
            values = _fields(row, delimiter)[1]
            if not any(values[len(names) :] + names[len(values) :]):
                names = (names + [""] * len(values))[: len(values)]
        is_recbole = all(":" in name for name in names) and delimiter == "\t"
        return Layout(
            format="csv",
            delimiter=delimiter,
            header=tuple(names),
            is_quoted=not is_recbole,
            line_end=_line_end(line),
            skipped=offset,
        )
    if not lines:
        return None
    delimiter, first = _fields(lines[0][1])
    header = given or (_guessed(first) if setting == "log_header" else None)
    if header is None:
        refusal = max(refusals, key=lambda each: each[0])[1]
        fix = f" If it has no header, list its columns in ingest.{setting}." if setting else ""
        raise InputError(f"{refusal}{fix}")
    if len(header) > len(first) or any(first[len(header) :]):
        raise InputError(
            f"ingest.{setting} has {len(header)} names, and {file} has {len(first)} columns: "
            "give one name for each."
        )
    match(header)
    header += ("",) * (len(first) - len(header))
    return Layout(
        format="csv",
        delimiter=delimiter,
        header=header,
        has_header=False,
        is_guessed=not given,
        line_end=_line_end(lines[0][1]),
    )


def _line_end(line: bytes) -> str:
    return "\r" if line.endswith(b"\r") else "\n"


def _fields(line: bytes, delimiter: str | None = None) -> tuple[str, list[str]]:
    text = line[: 2**16].decode("utf-8-sig", errors="replace").rstrip("\r\n")
    delimiter = delimiter or max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", text).count)
    return delimiter, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def _guessed(row: list[str]) -> tuple[str, ...] | None:
    """Two ids, perhaps a rating, and a time: the layout of Amazon's and others' ratings files."""
    row = [value.strip() for value in (row if row[-1] else row[:-1])]
    if len(row) == 3 and _TIME.fullmatch(row[2]):
        return "user_id", "item_id", "timestamp"
    if len(row) == 4 and _RATING.fullmatch(row[2]) and _TIME.fullmatch(row[3]):
        return "user_id", "item_id", "rating", "timestamp"
    return None
