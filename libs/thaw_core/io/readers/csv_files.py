"""CSV, by Python's strict reader. No quote can make rows vanish into a value."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from itertools import chain, islice, tee
from operator import itemgetter

import pyarrow as pa

from thaw_core.errors import InputError
from thaw_core.io.layouts import TIME_LIKE, Layout
from thaw_core.io.readers.batches import BATCH_CHARACTERS, BATCH_ROWS, HEADER, Batch
from thaw_core.io.readers.lines import LINE_LENGTH
from thaw_core.settings.ingest import Quoting

_AROUND_A_NAME = ' \ufeff"'


@dataclass
class _OddRows:
    """Lines that give no values, by their position in a batch."""

    malformed: dict[int, str] = field(default_factory=dict)
    headers: dict[int, str] = field(default_factory=dict)


class CsvReader:
    """Reads the `columns` of one file. `quoting` is the value of the setting named `setting`."""

    def __init__(
        self,
        path: str,
        layout: Layout,
        columns: dict[str, str],
        quoting: Quoting | None,
        setting: str,
    ) -> None:
        self.path, self.layout, self.quoting, self.setting = path, layout, quoting, setting
        self.header, self.delimiter = layout.header or (), layout.delimiter
        self.positions = {column: self.header.index(name) for column, name in columns.items()}
        self.is_quoted = quoting == "standard" or (layout.is_quoted and quoting is None)
        self.dialect = csv.reader(
            [], delimiter=self.delimiter[0], skipinitialspace=True, strict=True
        ).dialect

    def batches(self, lines: Iterator[str]) -> Iterator[Batch]:
        csv.field_size_limit(max(csv.field_size_limit(), LINE_LENGTH))
        number, width, delimiter = self.layout.header_line, len(self.header), self.delimiter
        is_quoted, pick = self.is_quoted, itemgetter(*self.positions.values(), 0)
        names = {name.partition("#")[0] for name in self.header}
        key, first = min(self.positions.values()), list[str]()
        rows, numbers, odd, size = list[tuple[str, ...]](), list[int](), _OddRows(), 0
        (lines,) = tee(islice(lines, number, None), 1)  # so that it can be copied, to look ahead
        for line in lines:
            number += 1
            numbers.append(number)
            size += len(line)
            if is_quoted and '"' in line:
                cells, taken = self._quoted(line, lines, number)
                if len(taken) > 1:
                    line = "".join(taken)
                    number, size = number + len(taken) - 1, size + len(line)
            else:
                cells = line.rstrip("\r\n").split(delimiter)
            if key < len(cells) and (name := cells[key].strip(_AROUND_A_NAME)):
                first = first or cells
                if name in names and self._is_header(cells, number):
                    odd.headers[len(rows)], cells = line, [""] * width
            if len(cells) != width and not (cells := self._fitted(cells, first)):
                odd.malformed[len(rows)], cells = line.rstrip("\r\n"), [""] * width
            rows.append(pick(cells))
            if len(rows) == BATCH_ROWS or size > BATCH_CHARACTERS:
                yield self._batch(rows, numbers, odd)
                rows, numbers, odd, size = [], [], _OddRows(), 0
        if rows:
            yield self._batch(rows, numbers, odd)

    def _is_header(self, cells: list[str], number: int) -> bool:
        """Files that were joined end to end repeat their header. Raise if it is another."""
        found = [cell.strip(_AROUND_A_NAME) for cell in cells]
        wanted = {i: self.header[i].partition("#")[0] for i in self.positions.values()}
        if len(found) > max(wanted) and all(found[i] == n for i, n in wanted.items()):
            return True
        if len(wanted) > 1 and set(found) >= set(wanted.values()):
            raise InputError(
                f"Line {number:,} of {self.path} is another header, with the columns in another "
                "order: save the rows from there on as a file of their own, and give both."
            )
        return False

    def _batch(self, rows: list[tuple[str, ...]], numbers: list[int], odd: _OddRows) -> Batch:
        def texts(by_row: dict[int, str]) -> pa.Array:
            return pa.array(list(map(by_row.get, range(len(rows)))), pa.string())

        columns = {
            name: pa.array([row[n] for row in rows], pa.string())
            for n, name in enumerate(self.positions)
        }
        columns |= {HEADER: texts(odd.headers)} if odd.headers else {}
        return Batch(columns, pa.array(numbers, pa.int64()), texts(odd.malformed))

    def _fitted(self, cells: list[str], first: list[str]) -> list[str]:
        """Pad a short row and trim a long one. Give no cells if it cannot be trusted.

        A log's time shows whether its cells are in place. A catalog's row is held to the `first`:
        an unquoted comma or line break in a text shifts the cells, or makes a row of its own.
        """
        width, key = len(self.header), self.positions.get("item_id", 0)
        if "".join(cells).strip() and "timestamp" not in self.positions:
            has_odd_id = key < min(len(cells), len(first)) and _shape(cells[key]) != _shape(
                first[key]
            )
            if len(cells) > max(width, len(first)) or (len(cells) < width and has_odd_id):
                return []
        is_remark = len(cells) == 1 and not re.fullmatch(r"[\w.-]*", cells[0].strip())
        if not cells or is_remark or "".join(cells[width:]).strip():
            return []
        return cells[:width] + [""] * (width - len(cells))

    def _quoted(self, line: str, rest: Iterator[str], number: int) -> tuple[list[str], list[str]]:
        """Read a row that has quotes. Give its cells, and the lines that it takes up.

        Spark and MySQL write a quote as \\". That reading is taken where the standard one fails.
        """
        if '\\"' in line and (doubled := _with_doubled_quotes(line, self.delimiter)) != line:
            with suppress(InputError):
                if len(self._standard(line, copy(rest), number)[1]) > 1:
                    doubled = line
            line = doubled
        return self._standard(line, rest, number)

    def _standard(self, line: str, rest: Iterator[str], number: int) -> tuple[list[str], list[str]]:
        taken: list[str] = []
        try:
            cells = next(csv.reader(_noting(line, rest, taken), self.dialect))
        except csv.Error as error:
            if len(taken) > 1 or "expected after" not in str(error):
                raise self._unclosed(number, line) from None
            return self._with_inner_quotes(line), taken
        if len(taken) > 1 and self.quoting is None and self._are_rows(taken, cells):
            raise InputError(
                f"Line {number:,} of {self.path} has a quote that is not closed until line "
                f"{number + len(taken) - 1:,}, and the lines between look like rows: set "
                f"ingest.{self.setting}=none if quotes are plain text in this file, or "
                f"ingest.{self.setting}=standard if that is one value."
            )
        return cells, taken

    def _unclosed(self, number: int, line: str) -> InputError:
        return InputError(
            f"Line {number:,} of {self.path} has a quote that is not closed "
            f'({line.strip()[:80]!r}): close it and write a quote inside a value as "", or set '
            f"ingest.{self.setting}=none if quotes are plain text in this file."
        )

    def _with_inner_quotes(self, line: str) -> list[str]:
        """Text after a closing quote is harmless if the delimiters alone give the right cells."""
        cells = [cell.strip() for cell in line.split(self.delimiter)]
        if len(cells) != len(self.header):
            return []
        return [c[1:-1].replace('""', '"') if re.fullmatch('".*"', c) else c for c in cells]

    def _are_rows(self, lines: list[str], cells: list[str]) -> bool:
        """Whether the further lines of a quoted value are like the row that it starts in."""
        start, *rows = (line.rstrip("\r\n").split(self.delimiter) for line in lines if line.strip())
        if len(start) < min(len(cells), len(self.header)):
            rows.pop()  # it has the cells that the first line lacks
        key, last = self.positions.get("item_id", 0), max(self.positions.values())
        if "timestamp" in self.positions and any(
            TIME_LIKE.fullmatch(cell.strip('" ')) for row in rows if len(row) > last for cell in row
        ):
            return True
        alike = [
            row
            for row in rows
            if len(row) == len(self.header) > 1
            and (key >= len(cells) or _shape(row[key]) == _shape(cells[key]))
            and (_shape(row[key])[0] or not row[1].startswith(" "))  # prose has "a, b"
        ]
        return bool(alike) and 2 * len(alike) >= len(rows)


def _shape(text: str) -> tuple[bool, bool]:
    return bool(re.search(r"\d", text)), " " in text.strip()


def _noting(first: str, rest: Iterable[str], taken: list[str]) -> Iterator[str]:
    for line in chain([first], rest):
        taken.append(line)
        yield line


def _with_doubled_quotes(line: str, delimiter: str) -> str:
    """Rewrite \\" as "", where only that makes the line a whole row."""

    def is_row(inside: str) -> bool:
        cell = rf'(?: *+"(?:{inside})*+"|[^"{re.escape(delimiter)}]*+)'
        return bool(re.fullmatch(rf"{cell}(?:{re.escape(delimiter)}{cell})*+\s*", line))

    if is_row(r'[^"]|""') or not is_row(r'[^"\\]|\\.'):
        return line
    return re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else "\\", line)
