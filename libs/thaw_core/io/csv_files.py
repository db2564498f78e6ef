"""CSV, by Python's strict reader. No quote can make rows vanish into a value."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from itertools import chain, islice, tee
from operator import itemgetter

import pyarrow as pa

from thaw_core.errors import InputError
from thaw_core.io.batches import BATCH_CHARACTERS, BATCH_ROWS, Batch
from thaw_core.io.lines import LINE_LENGTH
from thaw_core.layouts import TIME_LIKE, Layout
from thaw_core.settings.ingest import Quoting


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
        # An unquoted comma in a title shifts the cells after it, perhaps just into a blank one. So
        # a catalog's rows may end in spare delimiters only as its first row does.
        self.most_cells = LINE_LENGTH if "timestamp" in columns else None
        self.dialect = csv.reader(
            [], delimiter=self.delimiter[0], skipinitialspace=True, strict=True
        ).dialect

    def batches(self, lines: Iterator[str]) -> Iterator[Batch]:
        csv.field_size_limit(max(csv.field_size_limit(), LINE_LENGTH))
        number, width, delimiter = self.layout.header_line, len(self.header), self.delimiter
        is_quoted, pick = self.is_quoted, itemgetter(*self.positions.values(), 0)
        key = min(self.positions.values())
        key_name = self.header[key].partition("#")[0]
        rows: list[tuple[str, ...]] = []
        numbers, malformed, size = list[int](), dict[int, str](), 0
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
            if self.most_cells is None and line.strip():
                self.most_cells = max(width, len(cells))
            if len(cells) != width and not (cells := self._fitted(cells)):
                malformed[len(rows)], cells = line.rstrip("\r\n"), [""] * width
            if key_name in cells[key] and self._is_header(cells):  # files joined end to end
                numbers.pop()
                continue
            rows.append(pick(cells))
            if len(rows) == BATCH_ROWS or size > BATCH_CHARACTERS:
                yield self._batch(rows, numbers, malformed)
                rows, numbers, malformed, size = [], [], {}, 0
        if rows:
            yield self._batch(rows, numbers, malformed)

    def _is_header(self, cells: list[str]) -> bool:
        return len(cells) >= len(self.header) and all(
            cells[i].strip(' \ufeff"') == self.header[i].partition("#")[0]
            for i in self.positions.values()
        )

    def _batch(
        self, rows: list[tuple[str, ...]], numbers: list[int], malformed: dict[int, str]
    ) -> Batch:
        columns = {
            name: pa.array([row[n] for row in rows], pa.string())
            for n, name in enumerate(self.positions)
        }
        texts = pa.array(list(map(malformed.get, range(len(rows)))), pa.string())
        return Batch(columns, pa.array(numbers, pa.int64()), texts)

    def _fitted(self, cells: list[str]) -> list[str]:
        """Pad a short row and trim a long one. Give no cells if values are left over."""
        width = len(self.header)
        is_remark = len(cells) == 1 and not re.fullmatch(r"[\w.-]*", cells[0].strip())
        left_over = cells if len(cells) > (self.most_cells or width) else cells[width:]
        if not cells or is_remark or "".join(left_over).strip():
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
        if len(taken) > 1 and self.quoting is None and self._are_rows(taken[1:], cells):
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
        rows = [line.rstrip("\r\n").split(self.delimiter) for line in lines if line.strip()]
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
