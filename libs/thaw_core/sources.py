"""The user's files: their formats and layouts. It needs no engine, so that a wrong path or
header is refused before one starts."""

import csv
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from deltalake import DeltaTable
from pydantic import BaseModel

from thaw_core.columns import NEEDED, Kind, match_columns
from thaw_core.errors import InputError
from thaw_core.layouts import LINE_BYTES, Format, Layout, csv_layout, json_layout, too_long
from thaw_core.locations import Location
from thaw_core.settings import Ingest

_FORMATS: dict[str, Format] = {
    **dict.fromkeys([".csv", ".tsv", ".inter", ".item"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    ".parquet": "parquet",
}
_START_BYTES = 2**17


class Group(BaseModel, frozen=True):
    """Files that are laid out alike. With none, it is the whole folder."""

    layout: Layout
    files: list[str] = []


class Source(BaseModel, frozen=True):
    kind: Kind
    path: str
    state: list[str]
    """What changes when the data does."""
    groups: list[Group] = []
    needed: tuple[str, ...] = ()
    """The columns that each file must have."""
    size: int = 0


def describe(
    kind: Kind,
    given: str | Path,
    settings: Ingest,
    needed: Sequence[str] | None = None,
    may_be_empty: bool = False,
) -> Source:
    location, needed = Location.of(given), tuple(needed or NEEDED[kind])
    try:
        if not location.files:
            raise InputError(
                f"The {kind} file {given} does not exist: check the path in --{kind}."
                if not location.is_glob and not Path(location.name).is_dir()
                else f"{given} holds no file: check the path in --{kind}."
            )
        groups = _groups(kind, location, settings, needed)
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise _unreadable(location.name, error) from error
    if not groups and not may_be_empty:
        raise InputError(f"{location.name} is empty: give --{kind} a file with at least one row.")
    return Source(
        kind=kind,
        path=location.name,
        state=location.state,
        groups=groups,
        needed=needed,
        size=sum(file.size for file in location.files),
    )


def _unreadable(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name} cannot be read ({str(error).splitlines()[0]}): check that you may read it, and "
        "that it is UTF-8 CSV or JSON Lines, or Parquet."
    )


def _groups(kind: Kind, location: Location, settings: Ingest, needed: Sequence[str]) -> list[Group]:
    def match(file: str, header: Sequence[str]) -> None:
        match_columns(kind, file, header, settings.columns, needed)

    names = {file.path: location.within(file.path) for file in location.files}
    if any(name.startswith("_delta_log/") for name in names.values()):
        if not location.is_remote:
            match(location.name, [f.name for f in DeltaTable(location.name).schema().fields])
        return [Group(layout=Layout(format="delta"))]
    is_one_file = not location.is_glob and location.name.endswith(next(iter(names)))
    # Spark's and the desktop's own files, such as _SUCCESS and .DS_Store.
    visible = [path for path, name in names.items() if not re.search(r"(^|/)[_.]", name)]
    if any(":" in path for path in visible) or (is_one_file and not visible):
        raise InputError(
            f"Spark cannot read {location.name}, which holds a colon or has a hidden name: "
            "rename it."
        )
    formats = {path: _FORMATS.get(format_suffix(path)) for path in visible}
    is_folder = not is_one_file and not location.is_glob
    if is_folder and visible and set(formats.values()) <= {"parquet", None}:
        if not location.is_remote:  # read as a whole, so that its partitions are columns
            match(location.name, ds.dataset(location.name, partitioning="hive").schema.names)
        return [Group(layout=Layout(format="parquet"))]
    grouped: dict[Layout, list[str]] = {}
    for path, form in formats.items():
        if form is None:
            raise InputError(
                f"The format of {path} is unknown: name it .csv, .tsv, .jsonl (each may end in "
                ".gz) or .parquet, or give a Delta table's folder, or a glob that leaves it out."
            )
        try:
            layout = _layout(kind, location, path, form, settings, partial(match, path))
        except (OSError, csv.Error, pa.ArrowException) as error:
            raise _unreadable(path, error) from error
        if layout:
            grouped.setdefault(layout, []).append(path)
    return [Group(layout=layout, files=files) for layout, files in grouped.items()]


def _layout(
    kind: Kind, location: Location, path: str, form: Format, settings: Ingest, match: partial[None]
) -> Layout | None:
    if form == "parquet":
        with location.open_seekable(path) as file:
            schema = pq.read_schema(file)
        match(schema.names)
        # Spark reads a group by one file's schema.
        return Layout(format=form, header=tuple(f"{field.name} {field.type}" for field in schema))
    with location.open(path) as stream:
        start = stream.read(_START_BYTES)
        if start.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in start[:4]:
            raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.")
        if form == "json":
            layout = json_layout(path, start) if start.strip() else None
        else:
            setting = "log_header" if kind == "interactions" else "catalog_header"
            layout = csv_layout(path, start, match, getattr(settings, setting), setting)
        lines = (start + stream.read(LINE_BYTES)).splitlines() if len(start) == _START_BYTES else []
    if max(map(len, lines), default=0) > LINE_BYTES:
        raise too_long(path)
    return layout


def format_suffix(path: str) -> str:
    return PurePosixPath(path.removesuffix(".gz")).suffix.lower()
