"""Describes the user's input: its files, their layouts and their checksums.

It needs no engine, so a wrong path or header is refused before Spark starts.
"""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError
from pydantic import BaseModel

from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.io.layouts import Layout, detect_csv_layout, detect_json_layout
from thaw_core.io.readers import checksums, folders, json_files, lines, typed_files
from thaw_core.io.readers.columns import NEEDED, Kind, match_columns
from thaw_core.io.readers.folders import format_suffix
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import Snapshot
from thaw_core.settings import Ingest

__all__ = ["FileGroup", "Source", "as_input_error", "describe", "format_suffix"]

SETTING_PREFIX: dict[Kind, str] = {"interactions": "log", "items": "catalog", "users": "users"}
_START_BYTES = 2**17


class FileGroup(BaseModel, frozen=True):
    """The files under one input path that share a layout. A Delta table is a group with none."""

    layout: Layout
    location: str = ""
    files: list[str] = []
    checksums: list[str] = []


class Source(BaseModel, frozen=True):
    """An input, as `describe` found it. Its JSON is part of ingest's fingerprint."""

    kind: Kind
    path: str
    """The input path. If there are several, the first and their number, for messages."""
    state: list[str]
    """Each file's checksum and name, or a Delta table's id and version."""
    paths: tuple[str, ...] = ()
    """Every input path, if there are several."""
    groups: list[FileGroup] = []
    needed: tuple[str, ...] = ()
    """The columns that each file must have."""
    size: int = 0
    """In bytes, as stored."""

    @property
    def stored_paths(self) -> list[StoredPath]:
        return [StoredPath(name) for name in self.paths or [self.path]]

    def match(
        self, settings: Ingest, layout: Layout, file: str, header: Sequence[str]
    ) -> dict[str, str]:
        """Map thaw's column names to a file's. Raise ColumnError if a needed one is missing."""
        # One of Amazon's 2014 categories has no titles at all.
        needed = [name for name in self.needed if (name, layout.format) != ("title", "python")]
        partitions = [] if layout.format == "delta" else list(folders.partitions_of(file))
        return match_columns(self.kind, file, header, settings.columns, needed, partitions)

    def has_changed(self, cache: Path | None = None) -> bool:
        """Tell whether the content differs from `state`. Missing or remote input is unchanged."""
        found = self.stored_paths
        if any(location.is_remote or not location.files for location in found):
            return False
        if checksums.file_stats(found[0]) == self.state:  # the state that thaw 0.3 recorded
            return False
        with as_input_error(self.path):
            return [line for each in found for line in _compute_state(each, cache)] != self.state


def describe(
    kind: Kind,
    given: str | Path | Sequence[str | Path],
    settings: Ingest,
    needed: Sequence[str] | None = None,
    may_be_empty: bool = False,
    cache: Path | None = None,
) -> Source:
    """Find the files at the `given` paths, globs or URLs, and detect their layouts.

    `needed` is the columns that each file must have, by default those of its `kind`. `cache` is a
    folder for the checksums of large files. Raise InputError if a path has no file, a file cannot
    be read or lacks a column, or there are no rows and not `may_be_empty`.
    """
    paths = [given] if isinstance(given, str | Path) else given
    locations = list(dict.fromkeys(map(StoredPath.of_input, paths)))
    if not locations:
        raise InputError(f"The list of {kind} files is empty: give at least one path.")
    names = tuple(location.text for location in locations)
    source = Source(
        kind=kind,
        path=names[0] + (f" and {len(names) - 1} more" if names[1:] else ""),
        state=[],
        paths=names if names[1:] else (),
        needed=tuple(needed or NEEDED[kind]),
    )
    groups, state, size = [], [], 0
    for location in locations:
        with as_input_error(location.text):
            if not location.files:
                is_folder = location.is_glob or Path(location.text).is_dir()
                raise InputError(
                    f"{location.text} holds no file: check the path in --{kind}."
                    if is_folder
                    else f"The {kind} file {location.text} does not exist: check the path in "
                    f"--{kind}."
                )
            state += (own_state := _compute_state(location, cache))
            groups += _group_files(source, location, own_state, settings)
            size += _measure_size(location, own_state)
    if not groups and not may_be_empty:
        raise InputError(f"{source.path} is empty: give --{kind} a file with at least one row.")
    return source.model_copy(update={"state": state, "groups": groups, "size": size})


@contextmanager
def as_input_error(file: str) -> Iterator[None]:
    """Turn a failure to read `file` into an InputError."""
    try:
        yield
    except (OSError, csv.Error, pa.ArrowException, DeltaError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"{file} cannot be read ({cause}): check that you may read it and that it is what its "
            "name says. If it is damaged or cut short, save or fetch it again."
        ) from error


def _compute_state(location: StoredPath, cache: Path | None) -> list[str]:
    if location.is_delta:
        return checksums.delta_state(location)
    files = folders.data_files(location)
    found = checksums.file_checksums(location, files, cache)
    return [f"{c} {location.relative(file.path)}" for file, c in zip(files, found, strict=True)]


def _measure_size(location: StoredPath, state: list[str]) -> int:
    """Sum the input's bytes. A Delta table's are as of `state`, so OPTIMIZE changes nothing."""
    if not location.is_delta:
        return sum(file.size for file in folders.data_files(location))
    return tables.size(Snapshot(path=location.text, version=int(state[1])))


def _group_files(
    source: Source, location: StoredPath, state: list[str], settings: Ingest
) -> list[FileGroup]:
    if location.is_delta:
        if not location.is_remote:
            tables.require_plain_path(location.text)
        layout = Layout(format="delta", header=typed_files.delta_columns(location))
        source.match(settings, layout, location.text, layout.header or ())
        return [FileGroup(layout=layout, location=location.text)]
    files, groups = folders.data_files(location), dict[Layout, FileGroup]()
    folders.require_no_table(location, files)
    for file, line in zip(files, state, strict=True):
        with as_input_error(file.path):
            found = _detect_layout(source, location, file.path, settings) if file.size else None
        if found:
            group = groups.setdefault(found, FileGroup(layout=found, location=location.text))
            group.files.append(file.path)
            group.checksums.append(line.removesuffix(f" {location.relative(file.path)}"))
    return list(groups.values())


def _detect_layout(
    source: Source, location: StoredPath, path: str, settings: Ingest
) -> Layout | None:
    """Detect one file's layout and check its columns. Return None if it has no rows."""
    layout = Layout(format=folders.format_of(location, path))
    if layout.format == "parquet":
        with location.open_seekable(path) as file:
            header = tuple(typed_files.column_paths(pq.read_schema(file)))
        source.match(settings, layout, path, header)
        return Layout(format="parquet", header=header)
    start = lines.read_start(location, path, _START_BYTES)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(
            f"{path} is a workbook or an archive, whatever its name: save it as CSV, or unpack it."
        )
    if start.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in start[:4]:
        raise lines.encoding_error(path, 1)
    if not start.strip(b"\xef\xbb\xbf \t\r\n"):
        if len(start) < _START_BYTES:
            return None
        raise InputError(f"{path} starts with thousands of empty lines: remove them.")
    if layout.format == "csv":
        setting, match = f"{SETTING_PREFIX[source.kind]}_header", partial(source.match, settings)
        given = getattr(settings, setting)
        return detect_csv_layout(path, start, partial(match, layout, path), given, setting)
    layout = detect_json_layout(path, start)
    names = json_files.sample_names(
        path,
        layout,
        lines.read_lines(location, path),
        partial(source.match, settings, layout, path),
    )
    return layout.model_copy(update={"header": names})
