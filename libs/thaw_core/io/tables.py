"""Delta tables without a JVM: stamps, reads, and commits of files that others wrote."""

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
"""On an object store, waiting is most of what a small request costs."""


_MAINTENANCE = re.compile(r"VACUUM.*|OPTIMIZE|REORG|(UN)?SET TBLPROPERTIES|UPGRADE PROTOCOL")
"""Delta operations that leave a table's rows as they are."""
_RELEASES = "thaw-release"
"""The application whose Delta transaction version is the number of a table's release."""
_LAST_WRITE = "_thaw_last_write.json"
_MODEL_FOLDER = re.compile(r"_[0-9a-f]{24}")


class Snapshot(BaseModel, frozen=True):
    """A Delta table at one version, by default its newest."""

    path: str
    version: int | None = None
    columns: tuple[str, ...] | None = None
    """If given, the others are not shown."""


def stamp(stage: str, fingerprint: str) -> str:
    """What a Delta commit of thaw's records as its `userMetadata`."""
    return json.dumps({"format": FORMAT, "stage": stage, "fingerprint": fingerprint})


@dataclass(frozen=True)
class TableHead:
    """The last commit that changed a table's rows. It has a fingerprint only if thaw made it."""

    table_id: str
    version: int
    fingerprint: str | None
    current: int
    """The newest version, which has the same rows. Only that is safe from Delta's retention."""


def require_plain_path(path: str) -> None:
    """deltalake reads a path as a URL, and Spark as a glob."""
    if found := re.search(r"[][{}*?#:|\\]|%[0-9A-Fa-f]{2}", path):
        raise InputError(
            f"Delta tables cannot be used under {path}, which holds {found[0]!r}: "
            "choose a folder without it."
        )


def open_table(path: str, version: int | None = None) -> DeltaTable:
    return DeltaTable(path, version, StoredPath(path).delta_options)


def head(path: str) -> TableHead | None:
    # Asking deltalake about a missing folder would create it.
    if not any(file.extension == "json" for file in (StoredPath(path) / "_delta_log").entries()):
        return None
    require_plain_path(StoredPath(path).key)
    table = open_table(path)
    table_id, current = str(table.metadata().id), table.version()
    if commit := last_write(table):
        return TableHead(table_id, commit["version"], _fingerprint_of(commit), current)
    # Delta has deleted the commit from its log.
    last = json.loads((StoredPath(path) / _LAST_WRITE).read() or "{}")
    if last.get("table_id") == table_id:
        return TableHead(table_id, last["version"], last["fingerprint"], current)
    return TableHead(table_id, current, None, current)


def last_write(table: DeltaTable) -> dict[str, Any]:
    """The last commit that changed a table's rows. It is empty if the log has lost it."""
    writes = (c for c in table.history() if not _MAINTENANCE.fullmatch(c.get("operation", "")))
    return next(writes, {})


def _fingerprint_of(commit: dict[str, Any]) -> str | None:
    try:
        return json.loads(commit["userMetadata"])["fingerprint"]
    except (KeyError, TypeError, ValueError):
        return None


def fingerprint_at(snapshot: Snapshot) -> str | None:
    commits = open_table(snapshot.path).history()
    return next((_fingerprint_of(c) for c in commits if c["version"] == snapshot.version), None)


def settle(path: str) -> None:
    """Record a table's last write beside its log, and delete the weights of its earlier models.

    Delta's log forgets a commit after 30 days, and its vacuum leaves such folders alone.
    """
    found, folder = head(path), StoredPath(path)
    if found and found.fingerprint:
        (folder / _LAST_WRITE).write(json.dumps(asdict(found)))
        for name in _model_folders(folder):
            if name != f"_{found.fingerprint}":
                (folder / name).remove_folder()


def unsettle(path: str) -> None:
    """Delete that record before a write, so that a kill cannot leave it beside other rows."""
    (StoredPath(path) / _LAST_WRITE).remove()


def _model_folders(table: StoredPath) -> list[str]:
    """A model's files lie within its table, in a folder named for its fingerprint."""
    return [each.base_name for each in table.entries() if _MODEL_FOLDER.fullmatch(each.base_name)]


def heads(paths: list[str]) -> list[TableHead | None]:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(head, paths))


def latest(path: str) -> Snapshot | None:
    found = head(path)
    return Snapshot(path=path, version=found.current) if found else None


def size(snapshot: Snapshot) -> int:
    """In bytes, as stored."""
    files = pa.table(open_table(snapshot.path, snapshot.version).get_add_actions())
    return pc.sum(files["size_bytes"], min_count=0).as_py()


def file_names(snapshot: Snapshot) -> list[str]:
    """The Parquet files that hold a snapshot's rows, within the table's folder."""
    files = pa.table(open_table(snapshot.path, snapshot.version).get_add_actions())
    return files["path"].to_pylist()


def dataset(snapshot: Snapshot) -> ds.Dataset:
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
    return dataset(snapshot).to_table(columns=columns, filter=where)


def read_counts(snapshot: Snapshot) -> dict[str, int]:
    return {row["name"]: row["value"] for row in read(snapshot).to_pylist()}


def release_number(path: str) -> int | None:
    """The release that a table shows. Unlike a commit's stamp, it outlives the log's entry."""
    return open_table(path).transaction_version(_RELEASES) if head(path) else None


def _stamped(stamp: str, release: int | None = None) -> CommitProperties:
    marks = None if release is None else [Transaction(_RELEASES, release)]
    return CommitProperties(custom_metadata={"userMetadata": stamp}, app_transactions=marks)


def write(path: str, rows: pa.Table, stamp: str) -> None:
    """Replace a table with rows that are in this process's memory."""
    write_deltalake(
        path,
        rows,
        mode="overwrite",
        schema_mode="overwrite",
        storage_options=StoredPath(path).delta_options,
        commit_properties=_stamped(stamp),
    )


@dataclass(frozen=True)
class Copy:
    """A snapshot's files in another table's folder, where no reader sees them until `commit`."""

    folder: StoredPath
    files: list[StoredPath]
    schema: pa.Schema

    @classmethod
    def prepare(cls, snapshot: Snapshot, path: str) -> Self:
        source, folder = StoredPath(snapshot.path), StoredPath(path)
        pairs = [
            (source / name, folder / f"part-{uuid4()}.parquet") for name in file_names(snapshot)
        ]
        weights = [
            (source / name / file.base_name, folder / name / file.base_name)
            for name in _model_folders(source)
            for file in (source / name).entries()
        ]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(lambda pair: pair[0].copy(pair[1]), pairs + weights))
        schema = pa.schema(open_table(snapshot.path, snapshot.version).schema().to_arrow())
        return cls(folder, [copy for _, copy in pairs], schema)

    def commit(self, stamp: str, release: int | None = None) -> None:
        commit_files(self.folder, self.files, self.schema, "overwrite", stamp, release)


def commit_files(
    folder: StoredPath,
    files: list[StoredPath],
    schema: pa.Schema,
    mode: str,
    stamp: str,
    release: int | None = None,
) -> None:
    """Make Parquet files that lie in a table's folder its rows, or `append` them to those."""
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        added = list(pool.map(_addition, files))
    columns, stamped = Schema.from_arrow(schema), _stamped(stamp, release)
    if head(folder.text):
        table = open_table(folder.text)
        table.create_write_transaction([*added], mode, columns, commit_properties=stamped)
    else:
        options = folder.delta_options
        create_table_with_add_actions(
            folder.text, columns, added, storage_options=options, commit_properties=stamped
        )


def _addition(file: StoredPath) -> AddAction:
    stats = json.dumps({"numRecords": file.parquet_metadata().num_rows})
    length, now = file.system.get_file_info(file.key).size, time.time_ns() // 10**6
    return AddAction(file.name, length, {}, now, True, stats)
