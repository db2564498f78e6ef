"""The user's files: their format, and which column is which. It needs no engine, so that a
wrong path or header is refused before one starts."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable
from pydantic import BaseModel

from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.settings import Columns

Kind = Literal["interactions", "items"]
Format = Literal["csv", "json", "parquet", "delta"]

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
}
_HEADER_BYTES = 2**17
_ITEM = ("item_id", "item", "product_id", "movie_id", "parent_asin", "asin", "sku")
_NAMES: dict[Kind, dict[str, tuple[str, ...]]] = {
    "interactions": {
        "user_id": ("user_id", "user", "customer_id", "reviewer_id"),
        "item_id": _ITEM,
        "timestamp": ("timestamp", "event_time", "unix_review_time", "datetime", "time", "date"),
    },
    "items": {
        "item_id": (*_ITEM, "id"),
        "title": ("title", "name", "product_name"),
        "categories": ("categories", "category", "genres"),
        "launched_at": ("launched_at", "launch_date", "launch_time", "available_from"),
    },
}
_OPTIONAL = ("categories", "launched_at")


class Source(BaseModel, frozen=True):
    kind: Kind
    path: str
    format: Format
    state: list[str]
    """What changes when the data does: sizes and modification times, or a Delta version."""
    delimiter: str = ","

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in _files(Path(self.path)))


def describe(kind: Kind, location: str | Path, columns: Columns) -> Source:
    path = Path(location).expanduser().resolve()
    if not path.exists():
        raise InputError(f"The {kind} file {location} does not exist: check the path in --{kind}.")
    if ":" in str(path) or (path.is_file() and path.name.startswith(("_", "."))):
        raise InputError(
            f"Spark cannot read {path}, which holds a colon or has a hidden name: rename it."
        )
    try:
        form, delimiter, header = _peek(kind, path)
    except (OSError, UnicodeError, csv.Error, pa.ArrowException) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{path} cannot be read ({cause}): save it as UTF-8 CSV or JSON Lines, or as Parquet."
        ) from error
    source = Source(kind=kind, path=str(path), format=form, state=state(path), delimiter=delimiter)
    if header is not None:
        match_columns(source, header, columns)
    return source


def state(path: Path) -> list[str]:
    if found := tables.head(str(path)):
        return [found.table_id, str(found.version)]
    stats = [(file.name, file.stat()) for file in _files(path)]
    return [f"{name} {stat.st_size} {stat.st_mtime_ns}" for name, stat in stats]


def _files(path: Path) -> list[Path]:
    return [file for file in [path, *sorted(path.rglob("*"))] if file.is_file()]


def _peek(kind: Kind, path: Path) -> tuple[Format, str, list[str] | None]:
    """The format, the delimiter and the column names. JSON has no header to give the names."""
    if tables.head(str(path)):
        return "delta", ",", [field.name for field in DeltaTable(path).schema().fields]
    form = "parquet" if path.is_dir() else _FORMATS.get(_suffix(path))
    if form is None:
        raise InputError(
            f"The format of {path} is unknown: name it .csv, .tsv, .jsonl (each may end in .gz) "
            "or .parquet, or give a Delta table's folder."
        )
    if form == "parquet":
        return form, ",", ds.dataset(path, format="parquet", partitioning="hive").schema.names
    with pa.input_stream(str(path)) as stream:
        lines = stream.read(_HEADER_BYTES).strip().splitlines() or [b""]
    first = lines[0].decode("utf-8-sig", errors="strict" if form == "csv" else "replace")
    if not first or (form == "csv" and len(lines) == 1):
        raise InputError(f"{path} is empty: give --{kind} a file with at least one row.")
    if form == "json":
        if first.startswith("["):
            raise InputError(f"{path} is one JSON array: save it with one object on each line.")
        return form, ",", None
    delimiter = max(",;\t|", key=first.count)
    return form, delimiter, next(csv.reader([first], delimiter=delimiter))


def _suffix(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).suffix.lower()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def match_columns(source: Source, header: Sequence[str], columns: Columns) -> dict[str, int]:
    """The position in `header` of each of thaw's columns that the source has."""
    found = {}
    for column, usual in _NAMES[source.kind].items():
        setting = "catalog_item_id" if (source.kind, column) == ("items", "item_id") else column
        chosen = getattr(columns, setting)
        candidates = [[i for i, name in enumerate(header) if name == chosen]] + [
            [i for i, name in enumerate(header) if _plain(name) == _plain(wanted)]
            for wanted in ([chosen] if chosen else usual)
        ]
        matches = next(filter(None, candidates), [])
        fix = f"name the right one with --set ingest.columns.{setting}=NAME."
        if len(matches) > 1:
            raise InputError(f"{source.path} has {len(matches)} columns for {column}: {fix}")
        if matches:
            found[column] = matches[0]
        elif chosen or column not in _OPTIONAL:
            names = ", ".join(repr(name[:30]) for name in header[:12]) or "none"
            raise InputError(
                f"{source.path} has no {chosen or column} column (it has {names}): {fix}"
            )
    return found
