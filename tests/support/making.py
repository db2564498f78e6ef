"""Tasks and tables for tests that run one stage alone."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
from deltalake import write_deltalake

from thaw_core.io import tables
from thaw_core.io.tables import Snapshot
from thaw_core.stages.specs.ranking import RankTask


def at(seconds):
    """Return the UTC time this many seconds after 1970."""
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def stored(path, rows):
    """Write rows as a Delta table, and return its snapshot."""
    write_deltalake(path, rows if isinstance(rows, pa.Table) else pa.table(rows), mode="overwrite")
    return latest(path)


def latest(path):
    return Snapshot(path=str(path), version=tables.head(str(path)).version)


def make_task(folder, kind=RankTask, params=None, inputs=None, fingerprint="f", **more):
    """A task whose outputs lie in `folder`. A param or input that is not given is None.

    With no `inputs`, they are tables that do not exist, for tests that only need some task.
    """

    def filled(part, given):
        return dict.fromkeys(kind.part(part).model_fields) | given

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(table) for name, table in value.items()}
        return value and {"path": value.path, "version": value.version}

    names = kind.part("inputs").model_fields
    if inputs is None:
        inputs = {name: Snapshot(path=str(folder / "missing")) for name in names}
    stamp = tables.stamp(kind.stage, fingerprint)
    return kind(
        params=filled("params", params or {}),
        inputs=filled("inputs", {name: plain(inputs[name]) for name in names if name in inputs}),
        outputs={
            name: {"path": str(folder / name), "stamp": stamp}
            for name in kind.part("outputs").model_fields
        },
        fingerprint=fingerprint,
        scratch=str(folder / "scratch"),
        answers=str(folder / "answers"),
        **more,
    )


def outputs_of(task):
    """Return a snapshot of each of a task's output tables, by name."""
    return {name: latest(table.path) for name, table in task.outputs}


def rows_of(snapshot, *columns):
    """The sorted rows of a table, as tuples of these columns."""
    rows = tables.read(snapshot, list(columns)).to_pylist()
    return sorted((tuple(row.values()) for row in rows), key=repr)
