"""Reads, writes and commits Delta tables through deltalake, with no JVM."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, Self
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from deltalake import CommitProperties, DeltaTable, Schema, Transaction, write_deltalake
from deltalake.transaction import AddAction, create_table_with_add_actions
from pyarrow.fs import SubTreeFileSystem
from pydantic import BaseModel

from thaw_core.errors import InputError
from thaw_core.format import FORMAT
from thaw_core.io.storage import StoredPath

REQUESTS_AT_ONCE = 16
"""Threads for small requests to an object store, whose cost is mostly latency."""


_MAINTENANCE = re.compile(r"VACUUM.*|OPTIMIZE|REORG|(UN)?SET TBLPROPERTIES|UPGRADE PROTOCOL")
"""Delta operations that leave a table's rows as they are."""
_RELEASES = "thaw-release"
"""The Delta application id whose transaction version is the table's release number."""
_PROPERTIES = {"delta.checkpointInterval": "10"}
"""Opening a table reads each commit since its checkpoint. deltalake's own interval is 100."""
_LAST_WRITE = "_thaw_last_write.json"
_MODEL_FOLDER = re.compile(r"_[0-9a-f]{24}")


class Snapshot(BaseModel, frozen=True):
    """A Delta table at one version, by default its newest."""

    path: str
    version: int | None = None
    columns: tuple[str, ...] | None = None
    """If given, only these columns are read."""


def stamp(stage: str, fingerprint: str) -> str:
    """Build the `userMetadata` of a Delta commit, which says what task wrote the table."""
    return json.dumps({"format": FORMAT, "stage": stage, "fingerprint": fingerprint})


@dataclass(frozen=True)
class TableHead:
    """The last commit that changed a table's rows."""

    table_id: str
    version: int
    fingerprint: str | None
    """The fingerprint in the commit's stamp. None if thaw did not make the commit."""
    current: int
    """The newest version, which has the same rows. Delta's retention may expire all others."""


def require_plain_path(path: str) -> None:
    """Raise InputError for characters that deltalake takes as URL syntax, or Spark as a glob."""
    if found := re.search(r"[][{}*?#:|\\]|%[0-9A-Fa-f]{2}", path):
        raise InputError(
            f"Delta tables cannot be used under {path}, which holds {found[0]!r}: "
            "choose a folder without it."
        )


def open_table(path: str, version: int | None = None) -> DeltaTable:
    return DeltaTable(path, version, StoredPath(path).delta_options)


def find_table(path: str) -> DeltaTable | None:
    """Open a table's newest version, or return None if there is no table."""
    # Asking deltalake about a missing folder would create it.
    if not any(file.extension == "json" for file in (StoredPath(path) / "_delta_log").entries()):
        return None
    require_plain_path(StoredPath(path).key)
    return open_table(path)


def head(path: str) -> TableHead | None:
    """Return the last commit that changed a table's rows, or None if there is no table."""
    if (table := find_table(path)) is None:
        return None
    table_id, current = str(table.metadata().id), table.version()
    if commit := last_write(table):
        return TableHead(table_id, commit["version"], _fingerprint_of(commit), current)
    # Delta has deleted the commit from its log.
    last = json.loads((StoredPath(path) / _LAST_WRITE).read() or "{}")
    if last.get("table_id") == table_id:
        return TableHead(table_id, last["version"], last["fingerprint"], current)
    return TableHead(table_id, current, None, current)


def last_write(table: DeltaTable) -> dict[str, Any]:
    """Return the log entry of the last commit that changed rows, or {} if it has expired."""
    writes = (c for c in table.history() if not _MAINTENANCE.fullmatch(c.get("operation", "")))
    return next(writes, {})


def _fingerprint_of(commit: dict[str, Any]) -> str | None:
    try:
        return json.loads(commit["userMetadata"])["fingerprint"]
    except (KeyError, TypeError, ValueError):
        return None


def fingerprint_at(snapshot: Snapshot) -> str | None:
    """Return the fingerprint that a snapshot's version was committed with, if any."""
    commits = open_table(snapshot.path).history()
    return next((_fingerprint_of(c) for c in commits if c["version"] == snapshot.version), None)


def settle(path: str) -> None:
    """Save a table's head in a file beside its log, and delete the files of its earlier models.

    Both are needed because Delta's log forgets a commit after 30 days, and VACUUM skips the models'
    folders.
    """
    found, folder = head(path), StoredPath(path)
    if found and found.fingerprint:
        (folder / _LAST_WRITE).write(json.dumps(asdict(found)))
        for name in _model_folders(folder):
            if name != f"_{found.fingerprint}":
                (folder / name).remove_folder()


def unsettle(path: str) -> None:
    """Delete the file that `settle` saved, so that a crash in a write leaves no stale head."""
    (StoredPath(path) / _LAST_WRITE).remove()


def _model_folders(table: StoredPath) -> list[str]:
    """List the folders of model files inside a table's folder. Each is named for a fingerprint."""
    return [each.base_name for each in table.entries() if _MODEL_FOLDER.fullmatch(each.base_name)]


def heads(paths: list[str]) -> list[TableHead | None]:
    """Return `head` for many tables, in parallel."""
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(head, paths))


def latest(path: str) -> Snapshot | None:
    """Return a table's newest version, or None if there is no table."""
    table = find_table(path)
    return Snapshot(path=path, version=table.version()) if table else None


def size(snapshot: Snapshot) -> int:
    """Return the size of a snapshot's files, in bytes."""
    files = pa.table(open_table(snapshot.path, snapshot.version).get_add_actions())
    return pc.sum(files["size_bytes"], min_count=0).as_py()


def file_names(snapshot: Snapshot) -> list[str]:
    """List a snapshot's Parquet files, relative to the table's folder."""
    return files_of(open_table(snapshot.path, snapshot.version))


def files_of(table: DeltaTable) -> list[str]:
    """List an open table's Parquet files, relative to its folder."""
    return pa.table(table.get_add_actions())["path"].to_pylist()


def dataset(snapshot: Snapshot) -> ds.Dataset:
    """Open a snapshot as an Arrow dataset, which reads lazily."""
    # Arrow's own file system: deltalake's calls back into Python, which can hang at exit.
    folder = StoredPath(snapshot.path)
    files = SubTreeFileSystem(folder.key, folder.system)
    rows = open_table(snapshot.path, snapshot.version).to_pyarrow_dataset(filesystem=files)
    return (
        rows.replace_schema(pa.schema(map(rows.schema.field, snapshot.columns)))
        if snapshot.columns
        else rows
    )


def read(
    snapshot: Snapshot, columns: list[str] | None = None, where: pc.Expression | None = None
) -> pa.Table:
    """Read a snapshot into memory, optionally only some columns and the rows that match `where`."""
    return dataset(snapshot).to_table(columns=columns, filter=where)


def read_counts(snapshot: Snapshot) -> dict[str, int]:
    """Read a table of `name` and `value` columns as a dict."""
    return {row["name"]: row["value"] for row in read(snapshot).to_pylist()}


def release_number(path: str) -> int | None:
    """Return the release that a table holds. Unlike a stamp, it outlives the log's entry."""
    table = find_table(path)
    return table.transaction_version(_RELEASES) if table else None


def _commit_properties(stamp: str, release: int | None = None) -> CommitProperties:
    transactions = None if release is None else [Transaction(_RELEASES, release)]
    return CommitProperties(custom_metadata={"userMetadata": stamp}, app_transactions=transactions)


def write(path: str, rows: pa.Table, stamp: str) -> None:
    """Replace a table with rows that are in this process's memory."""
    write_deltalake(
        path,
        rows,
        mode="overwrite",
        schema_mode="overwrite",
        configuration=_PROPERTIES,
        storage_options=StoredPath(path).delta_options,
        commit_properties=_commit_properties(stamp),
    )


@dataclass(frozen=True)
class Copy:
    """A snapshot's files, copied to another table's folder and invisible until `commit`."""

    folder: StoredPath
    files: list[StoredPath]
    schema: pa.Schema

    @classmethod
    def prepare(cls, snapshot: Snapshot, path: str) -> Self:
        """Copy a snapshot's Parquet and model files into the table folder at `path`."""
        source, folder = StoredPath(snapshot.path), StoredPath(path)
        table = open_table(snapshot.path, snapshot.version)
        pairs = [(source / name, folder / f"part-{uuid4()}.parquet") for name in files_of(table)]
        weights = [
            (source / name / file.base_name, folder / name / file.base_name)
            for name in _model_folders(source)
            for file in (source / name).entries()
        ]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(lambda pair: pair[0].copy(pair[1]), pairs + weights))
        return cls(folder, [copy for _, copy in pairs], pa.schema(table.schema().to_arrow()))

    def commit(self, stamp: str, release: int | None = None) -> None:
        """Replace the table's rows with the copied files."""
        commit_files(self.folder, self.files, self.schema, "overwrite", stamp, release)


def commit_files(
    folder: StoredPath,
    files: list[StoredPath],
    schema: pa.Schema,
    mode: str,
    stamp: str,
    release: int | None = None,
) -> None:
    """Commit Parquet files that are already in a table's folder, creating the table if need be.

    `mode` is "overwrite" or "append". A `release` is recorded for `release_number`.
    """
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        added = list(pool.map(_add_action, files))
    columns, properties = Schema.from_arrow(schema), _commit_properties(stamp, release)
    if table := find_table(folder.text):
        table.create_write_transaction([*added], mode, columns, commit_properties=properties)
    else:
        create_table_with_add_actions(
            folder.text,
            columns,
            added,
            configuration=_PROPERTIES,
            storage_options=folder.delta_options,
            commit_properties=properties,
        )


def _add_action(file: StoredPath) -> AddAction:
    stats = json.dumps({"numRecords": file.parquet_metadata().num_rows})
    length, now = file.system.get_file_info(file.key).size, time.time_ns() // 10**6
    return AddAction(file.name, length, {}, now, True, stats)
