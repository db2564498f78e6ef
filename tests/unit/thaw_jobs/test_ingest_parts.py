"""The parts of ingest that need no engine: the catalog, one partition's merge, and compaction."""

from collections import Counter
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import at

from thaw_core.data import schemas
from thaw_core.io import event_files, tables
from thaw_core.io.event_files import EventFile, RowGroup
from thaw_core.io.readers.rows import SCHEMAS
from thaw_core.io.storage import StoredPath
from thaw_core.stages.tables import InteractionsTable
from thaw_jobs.ingest import appending, catalog, merging, rejecting


def item(item_id, title=None, is_available=None, **attributes):
    pairs = [{"name": name, "value": v} for name, text in attributes.items() for v in text.split()]
    return {"item_id": item_id, "title": title, "is_available": is_available, "attributes": pairs}


def catalog_rows(*rows):
    return pa.Table.from_pylist(list(rows), SCHEMAS["items"])


def shown(items):
    return items.sort_by("item_id").select(list(item(""))).to_pylist()


@given(st.data())
def test_the_row_that_is_kept_does_not_depend_on_the_order(data):
    kept = [item("a", None, False), item("b", "Long"), item("c", "C", size="L", tag="x"), item("d")]
    others = [item("a", "A", True), item("b", "B"), item("b", "Long"), item("c", "C", size="M")]
    rows = catalog_rows(*data.draw(st.permutations(kept + others)))
    marked = rejecting.mark_duplicates(rows, catalog.ITEM_COLUMNS, catalog.completeness)
    assert shown(marked.filter(marked["reason"].is_null())) == kept
    rejected = rejecting.rejected_rows("items", marked, catalog.ITEM_COLUMNS)
    assert sorted((row["reason"][:9], row["row"]) for row in rejected.to_pylist()) == [
        ("another r", '{"item_id":"a","title":"A","is_available":true}'),
        ("another r", '{"item_id":"b","title":"B"}'),
        ("another r", '{"item_id":"c","title":"C"}'),
        ("duplicate", '{"item_id":"b","title":"Long"}'),
    ]


@pytest.mark.parametrize("is_whole", [False, True])
def test_an_update_replaces_the_attributes_that_it_has(is_whole):
    old = catalog_rows(item("a", "A", Tags="x y", size="L"), item("b", "B", size="S"))
    new = catalog.as_items(catalog_rows(item("a", None, False, tags="z"), item("c", "C")))
    merged = catalog.apply_updates(old, new, is_whole)
    assert shown(merged) == [
        item("a", "A", False, size="L", tags="z"),
        item("b", "B", size="S"),
        item("c", "C"),
    ]
    assert merged["is_listed"].to_pylist() == [True, not is_whole, True]
    of_format_3 = catalog.apply_updates(old.drop_columns("attributes"), new, is_whole)
    assert shown(of_format_3)[:2] == [item("a", "A", False, tags="z"), item("b", "B")]


def merged(rows):
    """Merge one partition, and return its report and the rows that it wrote, by table."""
    with TemporaryDirectory() as folder:
        batches = pa.Table.from_pylist(rows, merging.ROWS).to_batches(3)
        tallies = pa.Table.from_batches(merging.merge_partition(StoredPath(folder), batches))
        report = merging.MergeReport.model_validate_json(tallies["report"].drop_null()[0].as_py())
        files = {
            name: pq.read_table(f"{folder}/{file}").to_pylist() for name, file in report.written
        }
    return report, files


KEYS = st.tuples(st.sampled_from("uv"), st.sampled_from("ab"), st.sampled_from([at(1), at(2)]))
ROLES = st.tuples(st.booleans(), st.booleans())


@given(
    st.lists(st.tuples(KEYS, ROLES)),
    st.dictionaries(KEYS, st.tuples(ROLES, st.sampled_from([None, "f", "g"]))),
)
def test_a_partition_writes_what_no_staying_file_has_and_names_those_that_change(new, stored):
    def row(key, roles):
        return dict(zip(schemas.INTERACTIONS.names, key + roles, strict=True))

    old = [row(k, r) | {"table": "interactions", "file": file} for k, (r, file) in stored.items()]
    report, files = merged([row(*each) for each in new] + old)
    expected = {key: roles for key, (roles, _) in stored.items()}
    for key, roles in new:
        expected[key] = tuple(map(max, roles, expected.get(key, roles)))
    staying = {key: each for key, each in stored.items() if each[1]}
    added = [row(key, roles) for key, roles in expected.items() if key not in staying]
    assert sorted(files.get("interactions", []), key=repr) == sorted(added, key=repr)
    assert report.changed == {
        ("interactions", file) for key, (roles, file) in staying.items() if roles != expected[key]
    }
    kept = len(dict(new))
    assert +report.reasons == +Counter({rejecting.KEPT: kept, "duplicate": len(new) - kept})
    assert (report.events, report.targets) == (len(added), sum(r["is_target"] for r in added))


def test_guests_count_once_for_each_row_of_a_file_and_dropped_rows_are_shown_as_json():
    sale = {"item_id": 'é"', "timestamp": at(1.5), "is_target": True}
    rows = [sale | {"reason": "no user_id", "copy": copy} for copy in (0, 0, 1, 1)]
    report, files = merged([*rows, sale | {"number": 1, "table": "guest_events", "file": "f"}])
    assert (files["guest_events"], report.guest_events) == ([sale | {"number": 2}], 1)
    text = '{"item_id":"é\\"","timestamp":"1970-01-01T00:00:01.500Z"}'
    assert [row["row"] for row in files["rejected"]] == [text] * 4


def test_only_the_row_groups_on_the_new_days_count(tmp_path):
    times = pa.array([at(day * 86400) for day in (-2, -1, 3, 5, 8, 9)], schemas.TIME)
    folder, rows = StoredPath(str(tmp_path)), pa.table({"timestamp": times})
    (folder / "a").write_parquet(rows, row_group_size=2)
    pq.write_table(rows, tmp_path / "spark", use_deprecated_int96_timestamps=True)
    tables.commit_files(folder, [folder / "a", folder / "spark"], rows.schema, "overwrite", "")
    files = {f.path.name: f for f in event_files.list_files(tables.latest(folder.text))}
    days = [[], [-1], [0, 2, 6, 7, 10], [3], [4, 9]]
    assert [files["a"].rows_near(each) for each in days] == [0, 2, 0, 2, 4]
    assert files["spark"].rows_near([0]) == 6


@pytest.mark.parametrize("night", [10, 50_000])
def test_400_nights_leave_few_files_and_never_rewrite_a_large_one(monkeypatch, night):
    types = {field.name: field.type for field in schemas.INTERACTIONS}
    files = [EventFile(StoredPath("/first"), types, [RowGroup(10**6)])]
    monkeypatch.setattr(appending, "list_files", lambda _: files)
    for number in range(400):
        plan = appending.StoredLog.plan({"log": InteractionsTable(path="")})
        assert all(file.rows < appending.SMALL_ROWS for file in plan.rewritten["log"])
        rows = night + sum(file.rows for file in plan.rewritten["log"])
        files = [*plan.kept["log"], EventFile(StoredPath(f"/{number}"), types, [RowGroup(rows)])]
        assert len(files) <= 1 + appending.MAX_SMALL_FILES + 400 * night // appending.SMALL_ROWS
    assert sum(file.rows for file in files) == 10**6 + 400 * night
