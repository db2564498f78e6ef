"""Reads CSV with Python's strict parser, and checks that no stray quote swallows rows."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from itertools import chain, islice, tee
from operator import itemgetter

import pyarrow as pa

from thaw_core.data.attributes import from_columns
from thaw_core.errors import InputError
from thaw_core.io.layouts import TIME_LIKE, Layout
from thaw_core.io.readers.batches import BATCH_CHARACTERS, BATCH_ROWS, HEADER, RawBatch
from thaw_core.io.readers.lines import LINE_LENGTH
from thaw_core.settings.ingest import Quoting

_NAME_PADDING = ' \ufeff"'


@dataclass
class _SkippedRows:
    """The text of the rows that give no values, by their position in the batch."""

    malformed: dict[int, str] = field(default_factory=dict)
    headers: dict[int, str] = field(default_factory=dict)


class CsvReader:
    """Reads one CSV file as batches.

    `columns` maps thaw's names to the header's, and `attributes` are more of the header's.
    `quoting` is the value of the ingest setting named `setting`, which error messages mention.
    """

    def __init__(
        self,
        path: str,
        layout: Layout,
        columns: dict[str, str],
        attributes: list[str],
        quoting: Quoting | None,
        setting: str,
    ) -> None:
        self.path, self.layout, self.quoting, self.setting = path, layout, quoting, setting
        self.header, self.delimiter = layout.header or (), layout.delimiter
        self.positions = {column: self.header.index(name) for column, name in columns.items()}
        self.attributes = {name: self.header.index(name) for name in attributes}
        self.key = self.positions.get("item_id", self.positions.get("user_id", 0))
        self.is_quoted = quoting == "standard" or (layout.is_quoted and quoting is None)
        self.dialect = csv.reader(
            [], delimiter=self.delimiter[0], skipinitialspace=True, strict=True
        ).dialect

    def batches(self, lines: Iterator[str]) -> Iterator[RawBatch]:
        """Parse the file's lines. Raise InputError for an unclosed quote or a different header."""
        csv.field_size_limit(max(csv.field_size_limit(), LINE_LENGTH))
        number, width, delimiter = self.layout.header_line, len(self.header), self.delimiter
        pick = itemgetter(*[*self.positions.values(), *self.attributes.values(), 0])
        is_quoted = self.is_quoted
        names = {name.partition("#")[0] for name in self.header}
        key, first = min(self.positions.values()), list[str]()
        rows, numbers, skipped, size = list[tuple[str, ...]](), list[int](), _SkippedRows(), 0
        (lines,) = tee(islice(lines, number, None), 1)  # so that it can be copied, to look ahead
        for line in lines:
            number += 1
            numbers.append(number)
            size += len(line)
            if is_quoted and '"' in line:
                cells, consumed = self._parse_quoted(line, lines, number)
                if len(consumed) > 1:
                    line = "".join(consumed)
                    number, size = number + len(consumed) - 1, size + len(line)
            else:
                cells = line.rstrip("\r\n").split(delimiter)
            if key < len(cells) and (name := cells[key].strip(_NAME_PADDING)):
                first = first or cells
                if name in names and self._is_header(cells, number):
                    skipped.headers[len(rows)], cells = line, [""] * width
            if len(cells) != width and not (cells := self._fit_to_header(cells, first)):
                skipped.malformed[len(rows)], cells = line.rstrip("\r\n"), [""] * width
            rows.append(pick(cells))
            if len(rows) == BATCH_ROWS or size > BATCH_CHARACTERS:
                yield self._build_batch(rows, numbers, skipped)
                rows, numbers, skipped, size = [], [], _SkippedRows(), 0
        if rows:
            yield self._build_batch(rows, numbers, skipped)

    def _is_header(self, cells: list[str], number: int) -> bool:
        """Tell whether a row repeats the header, as it does in concatenated files.

        Raise InputError if it has the header's names in another order.
        """
        found = [cell.strip(_NAME_PADDING) for cell in cells]
        wanted = {i: self.header[i].partition("#")[0] for i in self.positions.values()}
        if len(found) > max(wanted) and all(found[i] == n for i, n in wanted.items()):
            return True
        if len(wanted) > 1 and set(found) >= set(wanted.values()):
            raise InputError(
                f"Line {number:,} of {self.path} is another header, with the columns in another "
                "order: save the rows from there on as a file of their own, and give both."
            )
        return False

    def _build_batch(
        self, rows: list[tuple[str, ...]], numbers: list[int], skipped: _SkippedRows
    ) -> RawBatch:
        def texts(by_row: dict[int, str]) -> pa.Array:
            return pa.array(list(map(by_row.get, range(len(rows)))), pa.string())

        def cells(names: Iterable[str], start: int) -> dict[str, pa.Array]:
            return {
                name: pa.array([row[n] for row in rows], pa.string())
                for n, name in enumerate(names, start)
            }

        columns = cells(self.positions, 0)
        attributes = from_columns(cells(self.attributes, len(columns)), len(rows))
        columns |= {HEADER: texts(skipped.headers)} if skipped.headers else {}
        lines = pa.array(numbers, pa.int64())
        return RawBatch(columns, lines, texts(skipped.malformed), attributes)

    def _fit_to_header(self, cells: list[str], first: list[str]) -> list[str]:
        """Pad a short row or trim a long one. Return [] if its cells may have shifted.

        An unquoted comma or line break shifts cells or splits a row. In a log, the timestamp then
        fails to parse. A catalog has no such check, so its rows are compared with the `first` row.
        """
        width, key = len(self.header), self.key
        if "".join(cells).strip() and "timestamp" not in self.positions:
            has_unusual_id = key < min(len(cells), len(first)) and _shape(cells[key]) != _shape(
                first[key]
            )
            if len(cells) > max(width, len(first)) or (len(cells) < width and has_unusual_id):
                return []
        is_comment = len(cells) == 1 and not re.fullmatch(r"[\w.-]*", cells[0].strip())
        if not cells or is_comment or "".join(cells[width:]).strip():
            return []
        return cells[:width] + [""] * (width - len(cells))

    def _parse_quoted(
        self, line: str, rest: Iterator[str], number: int
    ) -> tuple[list[str], list[str]]:
        """Parse a row that has quotes. Return its cells, and the lines that it spans.

        Spark and MySQL escape a quote with a backslash. That reading is used if the standard one
        fails.
        """
        if '\\"' in line and (doubled := _double_escaped_quotes(line, self.delimiter)) != line:
            with suppress(InputError):
                if len(self._parse_standard(line, copy(rest), number)[1]) > 1:
                    doubled = line
            line = doubled
        return self._parse_standard(line, rest, number)

    def _parse_standard(
        self, line: str, rest: Iterator[str], number: int
    ) -> tuple[list[str], list[str]]:
        consumed: list[str] = []
        try:
            cells = next(csv.reader(_record_lines(line, rest, consumed), self.dialect))
        except csv.Error as error:
            if len(consumed) > 1 or "expected after" not in str(error):
                raise self._unclosed_quote_error(number, line) from None
            return self._split_on_delimiters(line), consumed
        if len(consumed) > 1 and self.quoting is None and self._look_like_rows(consumed, cells):
            raise InputError(
                f"Line {number:,} of {self.path} has a quote that is not closed until line "
                f"{number + len(consumed) - 1:,}, and the lines between look like rows: set "
                f"ingest.{self.setting}=none if quotes are plain text in this file, or "
                f"ingest.{self.setting}=standard if that is one value."
            )
        return cells, consumed

    def _unclosed_quote_error(self, number: int, line: str) -> InputError:
        return InputError(
            f"Line {number:,} of {self.path} has a quote that is not closed "
            f'({line.strip()[:80]!r}): close it and write a quote inside a value as "", or set '
            f"ingest.{self.setting}=none if quotes are plain text in this file."
        )

    def _split_on_delimiters(self, line: str) -> list[str]:
        """Split a line with text after a closing quote. Return [] if the cell count is wrong."""
        cells = [cell.strip() for cell in line.split(self.delimiter)]
        if len(cells) != len(self.header):
            return []
        return [c[1:-1].replace('""', '"') if re.fullmatch('".*"', c) else c for c in cells]

    def _look_like_rows(self, lines: list[str], cells: list[str]) -> bool:
        """Tell whether the later lines of a quoted value look like rows of the file."""
        start, *rows = (line.rstrip("\r\n").split(self.delimiter) for line in lines if line.strip())
        if len(start) < min(len(cells), len(self.header)):
            rows.pop()  # it has the cells that the first line lacks
        key, last = self.key, max(self.positions.values())
        if "timestamp" in self.positions and any(
            TIME_LIKE.fullmatch(cell.strip('" ')) for row in rows if len(row) > last for cell in row
        ):
            return True
        similar_rows = [
            row
            for row in rows
            if len(row) == len(self.header) > 1
            and (key >= len(cells) or _shape(row[key]) == _shape(cells[key]))
            and (_shape(row[key])[0] or not row[1].startswith(" "))  # prose has "a, b"
        ]
        return bool(similar_rows) and 2 * len(similar_rows) >= len(rows)


def _shape(text: str) -> tuple[bool, bool]:
    """Return whether a text has a digit and whether it has a space, to tell ids from prose."""
    return bool(re.search(r"\d", text)), " " in text.strip()


def _record_lines(first: str, rest: Iterable[str], consumed: list[str]) -> Iterator[str]:
    """Yield lines, and append each one to `consumed`."""
    for line in chain([first], rest):
        consumed.append(line)
        yield line


def _double_escaped_quotes(line: str, delimiter: str) -> str:
    """Rewrite backslash-escaped quotes as doubled ones, if only that makes the line a valid row."""

    def is_row(inside: str) -> bool:
        cell = rf'(?: *+"(?:{inside})*+"|[^"{re.escape(delimiter)}]*+)'
        return bool(re.fullmatch(rf"{cell}(?:{re.escape(delimiter)}{cell})*+\s*", line))

    if is_row(r'[^"]|""') or not is_row(r'[^"\\]|\\.'):
        return line
    return re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else "\\", line)
