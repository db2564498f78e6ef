"""The user's files: their formats and layouts. It needs no engine, so that a wrong path or
header is refused before one starts."""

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

__all__ = ["Group", "Source", "blaming", "describe", "format_suffix"]

SETTING_PREFIX: dict[Kind, str] = {"interactions": "log", "items": "catalog"}
_START_BYTES = 2**17


class Group(BaseModel, frozen=True):
    """Files of one location that are laid out alike. With none, it is a Delta table."""

    layout: Layout
    location: str = ""
    files: list[str] = []
    checksums: list[str] = []


class Source(BaseModel, frozen=True):
    kind: Kind
    path: str
    """As messages name it."""
    state: list[str]
    """What changes when the data does."""
    paths: tuple[str, ...] = ()
    """Each location, if there are several."""
    groups: list[Group] = []
    needed: tuple[str, ...] = ()
    """The columns that each file must have."""
    size: int = 0

    @property
    def stored_paths(self) -> list[StoredPath]:
        return [StoredPath(name) for name in self.paths or [self.path]]

    def match(
        self, settings: Ingest, layout: Layout, file: str, header: Sequence[str]
    ) -> dict[str, str]:
        """Find a file's name for each of thaw's columns."""
        # One of Amazon's 2014 categories has no titles at all.
        needed = [name for name in self.needed if (name, layout.format) != ("title", "python")]
        partitions = [] if layout.format == "delta" else list(folders.partitions_of(file))
        return match_columns(self.kind, file, header, settings.columns, needed, partitions)

    def has_changed(self, cache: Path | None = None) -> bool:
        """Input that is gone or in an object store counts as unchanged."""
        found = self.stored_paths
        if any(location.is_remote or not location.files for location in found):
            return False
        if checksums.file_stats(found[0]) == self.state:  # as thaw 0.3 recorded it
            return False
        with blaming(self.path):
            return [line for each in found for line in _state(each, cache)] != self.state


def describe(
    kind: Kind,
    given: str | Path | Sequence[str | Path],
    settings: Ingest,
    needed: Sequence[str] | None = None,
    may_be_empty: bool = False,
    cache: Path | None = None,
) -> Source:
    """Find the files and their layouts. `cache` is a folder for the checksums of large files."""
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
        with blaming(location.text):
            if not location.files:
                is_folder = location.is_glob or Path(location.text).is_dir()
                raise InputError(
                    f"{location.text} holds no file: check the path in --{kind}."
                    if is_folder
                    else f"The {kind} file {location.text} does not exist: check the path in "
                    f"--{kind}."
                )
            state += (own := _state(location, cache))
            groups += _groups(source, location, own, settings)
            size += _size(location, own)
    if not groups and not may_be_empty:
        raise InputError(f"{source.path} is empty: give --{kind} a file with at least one row.")
    return source.model_copy(update={"state": state, "groups": groups, "size": size})


@contextmanager
def blaming(file: str) -> Iterator[None]:
    """Report a failure to read a file as bad input."""
    try:
        yield
    except (OSError, csv.Error, pa.ArrowException, DeltaError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"{file} cannot be read ({cause}): check that you may read it and that it is what its "
            "name says. If it is damaged or cut short, save or fetch it again."
        ) from error


def _state(location: StoredPath, cache: Path | None) -> list[str]:
    if location.is_delta:
        return checksums.of_delta(location)
    files = folders.data_files(location)
    found = checksums.of_files(location, files, cache)
    return [f"{c} {location.relative(file.path)}" for file, c in zip(files, found, strict=True)]


def _size(location: StoredPath, state: list[str]) -> int:
    """Of a Delta table, as of the version in its state, so that upkeep changes nothing."""
    if not location.is_delta:
        return sum(file.size for file in folders.data_files(location))
    return tables.size(Snapshot(path=location.text, version=int(state[1])))


def _groups(
    source: Source, location: StoredPath, state: list[str], settings: Ingest
) -> list[Group]:
    if location.is_delta:
        if not location.is_remote:
            tables.require_plain_path(location.text)
        layout = Layout(format="delta", header=typed_files.delta_names(location))
        source.match(settings, layout, location.text, layout.header or ())
        return [Group(layout=layout, location=location.text)]
    files, groups = folders.data_files(location), dict[Layout, Group]()
    folders.require_no_table(location, files)
    for file, line in zip(files, state, strict=True):
        with blaming(file.path):
            found = _layout(source, location, file.path, settings) if file.size else None
        if found:
            group = groups.setdefault(found, Group(layout=found, location=location.text))
            group.files.append(file.path)
            group.checksums.append(line.removesuffix(f" {location.relative(file.path)}"))
    return list(groups.values())


def _layout(source: Source, location: StoredPath, path: str, settings: Ingest) -> Layout | None:
    layout = Layout(format=folders.format_of(location, path))
    if layout.format == "parquet":
        with location.open_seekable(path) as file:
            header = tuple(typed_files.paths_in(pq.read_schema(file)))
        source.match(settings, layout, path, header)
        return Layout(format="parquet", header=header)
    start = lines.read_start(location, path, _START_BYTES)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(
            f"{path} is a workbook or an archive, whatever its name: save it as CSV, or unpack it."
        )
    if start.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in start[:4]:
        raise lines.not_utf8(path, 1)
    if not start.strip(b"\xef\xbb\xbf \t\r\n"):
        if len(start) < _START_BYTES:
            return None
        raise InputError(f"{path} starts with thousands of empty lines: remove them.")
    if layout.format == "csv":
        setting, match = f"{SETTING_PREFIX[source.kind]}_header", partial(source.match, settings)
        given = getattr(settings, setting)
        return detect_csv_layout(path, start, partial(match, layout, path), given, setting)
    layout = detect_json_layout(path, start)
    names = json_files.first_names(
        path,
        layout,
        lines.read_lines(location, path),
        partial(source.match, settings, layout, path),
    )
    return layout.model_copy(update={"header": names})
