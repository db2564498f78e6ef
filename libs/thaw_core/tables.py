"""Delta tables without a JVM: stamps, reads, and commits of files that others wrote."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Schema, write_deltalake
from deltalake.transaction import AddAction, create_table_with_add_actions
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from thaw_core.errors import InputError
from thaw_core.files import replacing
from thaw_core.tasks import Snapshot, Task


@dataclass(frozen=True)
class Head:
    """A table's newest commit. It has no fingerprint if something other than thaw made it."""

    table_id: str
    version: int
    fingerprint: str | None


def require_plain_path(path: str) -> None:
    """deltalake reads a path as a URL, and Spark as a glob."""
    if found := re.search(r"[][{}*?#:|\\]|%[0-9A-Fa-f]{2}", path):
        raise InputError(
            f"Delta tables cannot be used under {path}, which holds {found[0]!r}: "
            "choose a folder without it."
        )


def head(path: str) -> Head | None:
    # Asking deltalake about a missing folder would create it.
    if not any(Path(path, "_delta_log").glob("*.json")):
        return None
    require_plain_path(path)
    table = DeltaTable(path)
    commit = next(iter(table.history(1)))
    try:
        fingerprint = json.loads(commit["userMetadata"])["fingerprint"]
    except (KeyError, TypeError, ValueError):
        fingerprint = None
    return Head(str(table.metadata().id), table.version(), fingerprint)


def latest(path: str) -> Snapshot | None:
    found = head(path)
    return Snapshot(path=path, version=found.version) if found else None


def is_done(task: Task) -> bool:
    heads = map(head, task.outputs.values())
    return all(found and found.fingerprint == task.fingerprint for found in heads)


def dataset(snapshot: Snapshot) -> ds.Dataset:
    # Arrow's own file system: deltalake's calls back into Python, which can hang at exit.
    files = SubTreeFileSystem(snapshot.path, LocalFileSystem())
    rows = DeltaTable(snapshot.path, version=snapshot.version).to_pyarrow_dataset(filesystem=files)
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


def _stamped(stamp: str) -> CommitProperties:
    return CommitProperties(custom_metadata={"userMetadata": stamp})


def write(task: Task, output: str, rows: pa.Table) -> None:
    """Replace an output with rows that are already in this process's memory."""
    write_deltalake(
        task.outputs[output],
        rows,
        mode="overwrite",
        schema_mode="overwrite",
        commit_properties=_stamped(task.stamp),
    )


def write_counts(task: Task, output: str, counts: dict[str, int]) -> None:
    values = pa.array(counts.values(), pa.int64())
    write(task, output, pa.table({"name": list(counts), "value": values}))


@dataclass(frozen=True)
class Parts:
    """An output that many workers write as numbered files, and one process commits.

    Finished parts survive a crash, so a rerun computes only the `missing` ones.
    """

    task: Task
    output: str
    schema: pa.Schema

    def _path(self, number: int) -> Path:
        return self.task.scratch_folder(self.output) / f"{number:08}.parquet"

    def missing(self, count: int) -> list[int]:
        return [number for number in range(count) if not self._path(number).exists()]

    def write(self, number: int, rows: pa.Table) -> None:
        with replacing(self._path(number)) as draft:
            pq.write_table(rows.select(self.schema.names).cast(self.schema), draft)

    def commit(self, count: int) -> None:
        folder = Path(self.task.outputs[self.output])
        folder.mkdir(parents=True, exist_ok=True)
        files = [
            self._path(number).rename(folder / f"part-{number:08}-{uuid4()}.parquet")
            for number in range(count)
        ]
        commit_files(folder, files, self.schema, "overwrite", self.task.stamp)


def commit_files(folder: Path, files: list[Path], schema: pa.Schema, mode: str, stamp: str) -> None:
    """Make Parquet files that lie in a table's folder its rows, or `append` them to those."""
    added, now = [], time.time_ns() // 10**6
    for file in files:
        stats = json.dumps({"numRecords": pq.read_metadata(file).num_rows})
        added.append(AddAction(file.name, file.stat().st_size, {}, now, True, stats))
    columns, stamped = Schema.from_arrow(schema), _stamped(stamp)
    if head(str(folder)):
        table = DeltaTable(folder)
        table.create_write_transaction([*added], mode, columns, commit_properties=stamped)
    else:
        create_table_with_add_actions(str(folder), columns, added, commit_properties=stamped)
