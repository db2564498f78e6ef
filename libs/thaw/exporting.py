"""Exports a table as one Parquet, CSV or JSON Lines file, streaming it batch by batch."""

import csv
import json
import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import pyarrow.dataset as ds
import pyarrow.parquet as pq

from thaw_core.errors import InputError
from thaw_core.io.files import replacing

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_HARMLESS_ID = re.compile(r"[+\-@][\w.\-]*={0,2}")
_ID_COLUMN = re.compile(r".*_id|item_a|item_b|query|choice|reviewer")
_BATCH_ROWS = 4096


def write(rows: ds.Dataset, path: Path) -> None:
    """Write a table atomically, in the format of the path's suffix.

    Raise InputError if the suffix is unknown or the file cannot be written.
    """
    writer = _WRITERS.get(path.suffix.lower())
    if writer is None:
        raise InputError(f"The format of {path} is unknown: end --to in .parquet, .csv or .jsonl.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            writer(rows, draft)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error}): give --to another path.") from error


def _write_parquet(rows: ds.Dataset, path: Path) -> None:
    with pq.ParquetWriter(path, rows.schema) as file:
        for batch in rows.to_batches():
            file.write_batch(batch)


def _write_jsonl(rows: ds.Dataset, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for batch in rows.to_batches(batch_size=_BATCH_ROWS):
            file.writelines(_to_json(row) + "\n" for row in batch.to_pylist())


def _write_csv(rows: ds.Dataset, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(rows.schema.names)
        for batch in rows.to_batches(batch_size=_BATCH_ROWS):
            writer.writerows([_to_cell(*cell) for cell in row.items()] for row in batch.to_pylist())


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=datetime.isoformat)


def _to_cell(column: str, value: object) -> object:
    """Format a CSV cell, with an apostrophe before text that a spreadsheet would run."""
    if isinstance(value, list):
        return _to_json(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, str) and _FORMULA.match(value):
        # An id such as -x7Q can call no function, and must stay as it is for joins.
        is_plain_id = _ID_COLUMN.fullmatch(column) and _HARMLESS_ID.fullmatch(value)
        return value if is_plain_id else f"'{value}"
    return value


_WRITERS: dict[str, Callable[[ds.Dataset, Path], None]] = {
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".jsonl": _write_jsonl,
}
