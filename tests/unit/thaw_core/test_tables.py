import pyarrow as pa
import pytest
from deltalake import write_deltalake
from making import latest, make_task, rows_of

from thaw_core.io import tables
from thaw_core.io.files import replacing

SCHEMA = pa.schema({"n": pa.int64()})


def test_parts_appear_together_and_only_when_committed(tmp_path):
    task = make_task(tmp_path)
    parts = tables.Parts(task, "out", SCHEMA)
    parts.write(1, pa.table({"n": [1]}))
    assert parts.missing(3) == [0, 2]
    assert tables.head(task.outputs["out"]) is None
    for number in parts.missing(3):
        parts.write(number, pa.table({"n": [number]}))
    parts.commit(3)
    assert tables.is_done(task)
    assert rows_of(latest(task.outputs["out"]), "n") == [(0,), (1,), (2,)]


def test_a_new_commit_replaces_the_rows_and_leaves_the_old_snapshot_readable(tmp_path):
    first, second = make_task(tmp_path), make_task(tmp_path, fingerprint="g")
    tables.write(first, "out", pa.table({"n": [7]}))
    before = latest(first.outputs["out"])
    tables.Parts(second, "out", SCHEMA).commit(0)
    assert (tables.is_done(first), tables.is_done(second)) == (False, True)
    assert rows_of(latest(second.outputs["out"]), "n") == []
    assert rows_of(before, "n") == [(7,)]


def test_a_table_that_stays_empty_gets_each_new_stamp(tmp_path):
    for fingerprint in "abcd":
        task = make_task(tmp_path, fingerprint=fingerprint)
        if fingerprint < "c":
            tables.Parts(task, "out", SCHEMA).commit(0)
        else:
            tables.write(task, "out", SCHEMA.empty_table())
        assert tables.is_done(task)


def test_a_table_that_someone_else_changed_is_not_done(tmp_path):
    task = make_task(tmp_path)
    tables.write(task, "out", pa.table({"n": [1]}))
    write_deltalake(task.outputs["out"], pa.table({"n": [2]}), mode="append")
    assert not tables.is_done(task)


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(RuntimeError), replacing(path) as draft:
        draft.write_text("half")
        raise RuntimeError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]
