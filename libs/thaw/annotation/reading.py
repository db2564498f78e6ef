"""Read votes from files, from a crowd job's manifest, or from a folder that was reviewed."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from thaw.annotation import crowd
from thaw.annotation.store import VoteStore
from thaw.runtime.workspace import Workspace
from thaw_core.data.hashing import digest
from thaw_core.errors import InputError
from thaw_core.io.layouts import detect_csv_layout, detect_json_layout
from thaw_core.io.sources import format_suffix
from thaw_core.io.storage import StoredPath

Row = dict[str, Any] | str
"""A row with lower-case keys, or the text of a line that could not be parsed."""

MAX_BYTES = 2**27
MAX_VOTES = 200_000
COLUMNS = ("query", "candidates", "choice")


class JudgmentsFile(BaseModel, frozen=True):
    """The location of some votes (`path`), and a hash of their content (`state`)."""

    path: str
    state: str

    @classmethod
    def at(cls, given: str | Path) -> Self:
        """Read the votes at a path, and hash them regardless of their order."""
        path = StoredPath.of_input(given).text
        return cls(path=path, state=digest(sorted(map(as_text, read_vote_rows(path)))))

    @property
    def has_changed(self) -> bool:
        """Whether the votes differ now. Remote or unreadable votes count as unchanged."""
        try:
            return not StoredPath(self.path).is_remote and self.at(self.path) != self
        except InputError:
            return False


def as_text(row: Row) -> str:
    return row if isinstance(row, str) else json.dumps(row, sort_keys=True, default=str)


def read_vote_rows(path: str) -> list[Row]:
    """Read all the rows at a path, without validating their values.

    Raises:
        InputError: The path is unreadable, empty or too large, or lacks a required column.
    """
    rows: list[Row] = []
    try:
        for row in _read_rows(StoredPath(path)):
            rows.append(
                row if isinstance(row, str) else {_normalise_column(k): v for k, v in row.items()}
            )
            if len(rows) > MAX_VOTES:
                raise InputError(f"{path} holds more than {MAX_VOTES:,} votes, which is the limit.")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read ({error}): check --judgments.") from error
    if not rows:
        raise InputError(f"{path} holds no answer yet: collect some, as with thaw review.")
    _require_columns(path, {key for row in rows if isinstance(row, dict) for key in row})
    return rows


def _normalise_column(name: str) -> str:
    return name.strip().lower()


def _require_columns(path: str, names: Iterable[str]) -> None:
    if missing := set(COLUMNS) - set(map(_normalise_column, names)):
        raise InputError(
            f"{path} has no {min(missing)} column: each row of judgments needs a query, its "
            "candidates and the choice."
        )


def _read_rows(location: StoredPath) -> Iterator[Row]:
    if not location.is_remote and Path(location.text, "thaw.json").exists():
        yield from VoteStore(Workspace.open(location.text)).votes()
        return
    if not location.files:
        raise InputError(f"{location.text} does not exist: check the path in --judgments.")
    bytes_left = MAX_BYTES
    for file in location.files:
        with location.open(file.path) as stream:
            content = stream.read(bytes_left + 1)
        if (bytes_left := bytes_left - len(content)) < 0:
            raise InputError(
                f"{location.text} is over {MAX_BYTES // 2**20} MB, which is the limit."
            )
        match format_suffix(file.path):
            case ".jsonl" | ".ndjson" | ".json":
                yield from _parse_json(file.path, content)
            case ".manifest":
                yield from crowd.read_votes(location, file.path, _parse_json(file.path, content))
            case ".csv" | ".tsv":
                yield from _parse_csv(file.path, content)
            case ".parquet":
                for batch in pq.ParquetFile(pa.BufferReader(content)).iter_batches():
                    yield from batch.to_pylist()
            case _:
                raise InputError(
                    f"The format of {file.path} is unknown: give --judgments a .jsonl, .csv, "
                    ".parquet or .manifest file, or the folder that was reviewed."
                )


def _parse_json(path: str, content: bytes) -> Iterator[Row]:
    text = content.decode("utf-8-sig")
    detect_json_layout(path, content)  # refuses an array
    for line in filter(str.strip, text.split("\n")):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        yield row if isinstance(row, dict) else line


def _parse_csv(path: str, content: bytes) -> Iterator[Row]:
    content.decode("utf-8")
    layout = detect_csv_layout(path, content[: 2**17], lambda h: _require_columns(path, h))
    if layout:
        text = io.StringIO(content[layout.skipped :].decode("utf-8-sig"), newline="")
        lines = csv.reader(text, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
        header = next(lines)
        for values in lines:
            if any(values[len(header) :]):
                yield layout.delimiter.join(values)
            elif any(values):
                yield dict(zip(header, values, strict=False))
