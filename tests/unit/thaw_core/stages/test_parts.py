"""Files that workers write into a table's folder, and their commit."""

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.schemas import ITEMS
from thaw_core.io import tables
from thaw_core.stages import parts
from thaw_core.stages.tables import CountsTable, ItemsTable


def counts(values):
    return pa.table({"name": list(map(str, values)), "value": pa.array(values, pa.int32())})


def test_only_the_attempt_that_is_committed_counts(tmp_path):
    table = CountsTable(path=str(tmp_path), stamp=tables.stamp("split", "f"))
    parts.write_files(table, [counts([1, 2])])
    names = parts.write_files(table, [counts([1]), counts([]), counts([2])])
    assert tables.head(table.path) is None
    parts.commit(table, names, ["name", "value"])
    assert table.read() == counts([1, 2]).cast(table.SCHEMA)


def test_a_commit_may_change_the_columns_and_stamps_an_empty_table(tmp_path):
    rows = pa.Table.from_pylist([{"item_id": "a"}], ITEMS)
    versions = [
        rows.drop_columns("attributes"),
        rows,
        rows[:0],
        rows[:0].drop_columns("first_seen"),
    ]
    for number, given in enumerate(versions):
        table = ItemsTable(path=str(tmp_path), stamp=tables.stamp("ingest", str(number)))
        parts.commit(table, parts.write_files(table, [given]), given.column_names)
        assert (table.read().shape, tables.head(table.path).fingerprint) == (
            given.shape,
            str(number),
        )


def test_pieces_are_bounded_and_in_the_datasets_order(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PIECE_BYTES", 100)
    monkeypatch.setattr(parts, "GROUP_ROWS", 4)
    table = CountsTable(path=str(tmp_path))
    names = parts.write_files(table, (counts(range(n, n + 10)) for n in range(0, 100, 10)))
    parts.commit(table, names, ["name", "value"])
    dataset, wanted = table.dataset(), pc.field("value") > 24
    pieces = list(parts.in_pieces(dataset, ["value"], wanted))
    assert len(names) > 5
    assert max(map(len, pieces)) < 20
    assert pa.concat_tables(pieces) == dataset.to_table(["value"], wanted)
