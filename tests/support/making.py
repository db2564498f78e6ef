"""Tasks and tables for tests that run one stage alone."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
from deltalake import write_deltalake

from thaw_core.io import tables
from thaw_core.io.tables import Snapshot
from thaw_core.stages.task import Task


def at(seconds):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def stored(path, rows):
    write_deltalake(path, rows if isinstance(rows, pa.Table) else pa.table(rows), mode="overwrite")
    return latest(path)


def latest(path):
    return Snapshot(path=str(path), version=tables.head(str(path)).version)


def make_task(folder, stage="test", params=None, inputs=None, outputs="out", **more):
    return Task(
        stage=stage,
        params=params or {},
        inputs=inputs or {},
        outputs={name: str(folder / name) for name in outputs.split()},
        scratch=str(folder / "scratch"),
        answers=str(folder / "answers"),
        **{"fingerprint": "f"} | more,
    )


def outputs_of(task):
    return {name: latest(path) for name, path in task.outputs.items()}


def rows_of(snapshot, *columns):
    """The sorted rows of a table, as tuples of these columns."""
    rows = tables.read(snapshot, list(columns)).to_pylist()
    return sorted((tuple(row.values()) for row in rows), key=repr)
