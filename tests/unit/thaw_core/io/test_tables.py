import pyarrow as pa
import pytest
from deltalake import write_deltalake
from making import latest, rows_of

from thaw_core.io import tables
from thaw_core.io.files import replacing
from thaw_core.io.storage import StoredPath
from thaw_core.stages.parts import Parts
from thaw_core.stages.tables import CountsTable


def counts_table(path, fingerprint):
    return CountsTable(path=str(path), stamp=tables.stamp("test", fingerprint))


def rows(*values):
    return pa.table({"name": ["n"] * len(values), "value": values})


def parts_of(table, tmp_path):
    return Parts(table, StoredPath(str(tmp_path / "parts")))


def fingerprint_of(table):
    return tables.head(table.path).fingerprint


def test_parts_appear_together_and_only_when_committed(tmp_path):
    table = counts_table(tmp_path / "out", "f")
    parts = parts_of(table, tmp_path)
    parts.write(1, rows(1))
    assert parts.missing(3) == [0, 2]
    assert tables.head(table.path) is None
    for number in parts.missing(3):
        parts.write(number, rows(number))
    parts.commit(3)
    assert fingerprint_of(table) == "f"
    assert rows_of(latest(table.path), "value") == [(0,), (1,), (2,)]


def test_a_new_commit_replaces_the_rows_and_leaves_the_old_snapshot_readable(tmp_path):
    first, second = (counts_table(tmp_path / "out", fingerprint) for fingerprint in "fg")
    first.write(rows(7))
    before = latest(first.path)
    parts_of(second, tmp_path).commit(0)
    assert fingerprint_of(second) == "g"
    assert rows_of(latest(second.path), "value") == []
    assert rows_of(before, "value") == [(7,)]


def test_a_table_that_stays_empty_gets_each_new_stamp(tmp_path):
    for fingerprint in "abcd":
        table = counts_table(tmp_path / "out", fingerprint)
        if fingerprint < "c":
            parts_of(table, tmp_path).commit(0)
        else:
            table.write_counts({})
        assert fingerprint_of(table) == fingerprint


def test_a_table_that_someone_else_changed_has_no_fingerprint(tmp_path):
    table = counts_table(tmp_path / "out", "f")
    table.write(rows(1))
    write_deltalake(table.path, rows(2), mode="append")
    assert fingerprint_of(table) is None


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(RuntimeError), replacing(path) as draft:
        draft.write_text("half")
        raise RuntimeError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]


@pytest.mark.parametrize("later", [{"a": [1], "b": ["x"], "c": [True]}, {"b": [1.5]}])
def test_an_overwrite_changes_the_schema_of_the_same_table(tmp_path, later):
    folder, snapshots = StoredPath(str(tmp_path)), []
    for number, columns in enumerate([{"a": [0], "b": ["w"]}, later]):
        (file := folder / f"{number}.parquet").write_parquet(found := pa.table(columns))
        stamp = tables.stamp("test", str(number))
        tables.commit_files(folder, [file], found.schema, "overwrite", stamp, release=number)
        snapshots.append((tables.head(folder.text), latest(folder.text)))
    (old_head, old), (new_head, new) = snapshots
    assert tables.read(new).to_pydict() == later
    assert tables.read(old).to_pydict() == {"a": [0], "b": ["w"]}
    assert (new_head.table_id, new_head.version, new_head.fingerprint) == (
        old_head.table_id,
        1,
        "1",
    )
    assert tables.release_number(folder.text) == 1


@pytest.mark.parametrize("creator", ["write", "commit"])
def test_a_table_that_is_written_nightly_gets_checkpoints(tmp_path, creator):
    table = counts_table(tmp_path / "out", "f")
    if creator == "commit":
        parts_of(table, tmp_path).commit(0)
    for night in range(12):
        table.write(rows(night))
    assert list((tmp_path / "out/_delta_log").glob("*.checkpoint.parquet"))
    assert (fingerprint_of(table), rows_of(latest(table.path), "value")) == ("f", [(11,)])


def test_a_table_that_another_program_made_can_be_replaced(tmp_path):
    write_deltalake(tmp_path, rows(1))
    counts_table(tmp_path, "f").write(rows(2))
    assert rows_of(latest(tmp_path), "value") == [(2,)]
