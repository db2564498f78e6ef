"""Ingest on Spark. The parsing of single rows is tested in tests/unit/thaw_core/io."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import at, rows_of, stored
from shop_files import HEADER, json_lines, write

from thaw import exporting
from thaw.console.profiles import profile
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.io.readers.inferred import InferredRules
from thaw_core.io.sources import describe
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Ingest
from thaw_core.stages.specs.preparing import IngestTask, IngestUsersTask
from thaw_jobs.ingest.appending import MAX_SMALL_FILES, ROWS_PER_PARTITION
from thaw_jobs.ingest.loading import SMALL_BYTES

IDS = ["B00X", "007", "7", "1e5", "NA", "null"]
NOON = 1400068800
EVENTS = [("u", item, at(NOON + n)) for n, item in enumerate(IDS)]
ITEMS = [(item, f'Title, "{item}"') for item in IDS]


def events_of(found):
    return rows_of(found["interactions"], "user_id", "item_id", "timestamp")


def attributes_of(table):
    rows = tables.read(table)
    return {
        key: " ".join(f"{pair['name']}={pair['value']}" for pair in pairs)
        for key, pairs in zip(rows[0].to_pylist(), rows["attributes"].to_pylist(), strict=True)
    }


def inodes(table):
    return {Path(table.path, name).stat().st_ino for name in tables.file_names(table)}


def as_json_and_a_saved_spreadsheet(folder):
    events = [(user, 7 if item == "7" else item, time.timestamp()) for user, item, time in EVENTS]
    rows = "".join(f'{item};"Title,\r\n""{item}"""\r\n' for item in IDS)
    rows = rows.replace('"\r\n', '"\n', 1)
    return (
        write(folder / "log [1].jsonl.gz", json_lines(["userId", "itemId", "time"], events)),
        write(folder / "items.csv", f"\ufeffOur catalog\r\n\r\nITEM_ID;Title\r\n{rows};\r\n\r\n"),
    )


def as_parquet_and_delta(folder):
    users, items, times = map(list, zip(*EVENTS, strict=True))
    log = {"user_id": users, "item_id": items, "timestamp": pa.array(times, pa.timestamp("ns"))}
    pq.write_table(pa.table(log), folder / "log.parquet")
    stored(folder / "my items", {"item_id": IDS, "title": [title for _, title in ITEMS]})
    return folder / "log.parquet", folder / "my items"


def as_a_folder_of_unlike_files_and_a_url(folder):
    """One has no header and the item first, one a delimiter too many and its header twice."""
    (folder / "log").mkdir()
    write(folder / "log/a.csv.gz", f"B00X,u,5.0,{NOON}\n007,u,4.0,{NOON + 1}\n")
    header = "DATE,USER,SKU\n"
    rows = ['"May 14, 2014 12:00:02 PM", u, 7,\n', header, "14.05.2014 12:00:03,u,1e5,\r\n"]
    write(folder / "log/b.csv", header + "".join(rows))
    header = "user_id:token\titem_id:token\ttimestamp:float\n"
    write(folder / "log/c.inter", f"{header}u\tNA\t{NOON + 4}.0\nu\tnull\t1.400068805e9\n")
    literals = "".join(f"{ {'asin': item, 'title': title}!r}\n" for item, title in ITEMS)
    write(folder / "meta.json.gz", literals.replace("Title", r"\x54itle"))
    return folder / "log", f"file://{folder}/meta*.gz"


@pytest.mark.parametrize(
    "save",
    [as_json_and_a_saved_spreadsheet, as_parquet_and_delta, as_a_folder_of_unlike_files_and_a_url],
)
def test_every_format_gives_the_same_tables_and_ids_stay_as_they_are(ingest, tmp_path, save):
    found = ingest(*save(tmp_path))
    assert events_of(found) == sorted(EVENTS, key=repr)
    assert rows_of(found["items"], "item_id", "title") == sorted(ITEMS, key=repr)


@pytest.fixture(scope="module")
def untidy(ingest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("untidy")
    spellings = [NOON, NOON * 10**3, NOON * 10**6, NOON * 10**9, f"{NOON}.0", 20140514120000]
    spellings += ["2014-05-14T14:00:00+02:00", "2014-05-14 12:00:00", "2014/05/14 12:00"]
    log = "".join(f"u,a,{time}\n" for time in spellings)
    log += "v,unlisted,1400000030\nv, b ,1400000001\nv,b,soon\n,b,1400000001\nv,b,1,extra\n"
    items = [
        ("a", "Salt &amp; <b>Pepper</b>&notes", [["Food", "Spice"]], "2014-01-02"),
        ("a", "Salt &amp; <b>Pepper</b>&notes", [["Food", "Spice"]], "2014-01-02"),
        ("b", " ", [], None),
        ("c", None, [], None),
        ("c", "<script>Never\x00sold cafe\u0301", [], None),
    ]
    catalog = json_lines(["item_id", "title", "categories", "launch_date"], items) + "{broken\n"
    files = write(folder / "log.csv.gz", HEADER + log), write(folder / "items.jsonl", catalog)
    return ingest(*files, max_rejected=0.3)


def test_one_instant_in_any_spelling_is_one_event_and_seconds_stay_apart(untidy):
    expected = [("u", "a", at(NOON)), ("v", "b", at(1400000001)), ("v", "unlisted", at(1400000030))]
    assert events_of(untidy) == expected


def test_the_catalog_is_every_item_of_either_file_once(untidy):
    assert rows_of(untidy["items"], "item_id", "title", "categories", "launched_at") == [
        ("a", "Salt & Pepper &notes", "Food, Spice", at(1388620800)),
        ("b", None, None, None),
        ("c", "<script>Never sold café", None, None),
        ("unlisted", None, None, None),
    ]


def test_items_keep_their_other_columns_also_in_a_csv_export(untidy, tmp_path):
    assert attributes_of(untidy["items"]) == {
        "a": "categories=Food categories=Spice item_id=a launch_date=2014-01-02",
        "b": "item_id=b",
        "c": "item_id=c",
        "unlisted": "",
    }
    exporting.write(tables.dataset(untidy["items"]), tmp_path / "items.csv")
    rows = list(csv.DictReader((tmp_path / "items.csv").read_text().splitlines()))
    assert json.loads(rows[1]["attributes"]) == [{"name": "item_id", "value": "b"}]


def test_a_log_gives_each_item_its_commonest_attributes(ingest, tmp_path):
    cells = ["a,A,,red", "a,,,red", "a,,Acme,blue", "b,,Zed,", "b,,Bob,\"['x', 'y']\""]
    rows = "".join(f"u,{n},FR,{row}\n" for n, row in enumerate(cells))
    log = write(tmp_path / "log.csv", f"user,time,country,item,title,brand,colour\n{rows}")
    items = ingest(log, None, item_columns=["colour"])["items"]
    assert attributes_of(items) == {
        "a": "brand=Acme colour=red",
        "b": "brand=Bob colour=x colour=y",
    }
    assert rows_of(items, "title", "brand") == [("A", "Acme"), (None, "Bob")]


def test_a_users_file_gives_each_user_once(stage, tmp_path):
    text = "CustomerID,Country,vip\n501.0,France,TRUE\n501,France,\n502,,\n502,,\n,Spain,\n"
    users = describe("users", write(tmp_path / "users.csv", text), Ingest())
    found = stage(IngestUsersTask, {"users": users, "ingest": {}}, {})
    assert attributes_of(found["users"]) == {"501": "Country=France vip=true", "502": ""}
    assert rows_of(found["rejected_users"], "file", "reason", "row") == [
        ("users", "another row has this user_id", '{"user_id":"501"}'),
        ("users", "duplicate", '{"user_id":"502"}'),
        ("users", "no user_id", "{}"),
    ]


def test_every_dropped_row_is_counted_by_reason_and_kept(untidy):
    counts = tables.read_counts(untidy["profile"])
    dropped = {name: n for name, n in counts.items() if "dropped" in name}
    assert dropped == {
        "interactions dropped: duplicate": 8,
        "interactions dropped: unreadable timestamp": 1,
        "interactions dropped: no user_id": 1,
        "interactions dropped: malformed line": 1,
        "items dropped: duplicate": 1,
        "items dropped: another row has this item_id": 1,
        "items dropped: malformed line": 1,
    }
    assert (counts["events on unlisted items"], counts["items without a title"]) == (1, 2)
    rejected = rows_of(untidy["rejected"], "reason", "row")
    assert len(rejected) == sum(dropped.values())
    assert ("malformed line", "{broken") in rejected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + "u,a,1\nu,x,2\nu,y,3\n", "2 of 3 events.*ingest.max_unlisted"),
        (HEADER + "u,a,1\nu,a,2\nu,7,3\n", "'7' where.*'007'.*leading zeros"),
        ("a,007,1400000000\n", "no header.*ingest.log_header"),
        (HEADER + ",,\n", "has no rows"),
        (HEADER + "u,2,1\n", "No item of the log is in.*from 'sku'.*catalog_item_id=id"),
        (HEADER + "1,a,1\n" + "0,a,2\n" * 4, "user '0' has 4 rows.*ingest.guest_ids"),
    ],
)
def test_a_log_that_cannot_be_trusted_is_refused(ingest, tmp_path, content, cause):
    catalog = write(tmp_path / "i.csv", "id,sku,title\n1,a,A\n2,007,B\n")
    with pytest.raises(InputError, match=cause):
        ingest(write(tmp_path / "log.csv", content), catalog)


def test_types_ratings_and_a_date_order(ingest, tmp_path):
    rows = ["a,view,", "a,Purchase,4", "b,view,", "c,purchase,1", "d,return,", "e,scroll,"]
    log = "user,date,item,event,rating\n" + "".join(f"u,1/2/70,{row}\n" for row in rows)
    items = "id,name,brand,description,in_stock\na,A,Acme,\"['x', 'y']\",No\nb,B,,,12\n"
    events = {"history": ["view"], "seen": ["purchase", "return"], "min_rating": 3}
    files = write(tmp_path / "log.csv", log), write(tmp_path / "items.csv", items)
    found = ingest(*files, events, date_order="mdy")
    assert rows_of(found["interactions"], "item_id", "timestamp", "is_target", "is_seen") == [
        ("a", at(86400), True, True),
        ("b", at(86400), False, False),
    ]
    assert rows_of(found["hidden"], "item_id") == [("c",), ("d",)]
    assert rows_of(found["items"], "item_id", "brand", "description", "is_available") == [
        ("a", "Acme", "x, y", False),
        ("b", None, None, True),
    ]


ORDER_LINES = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country
900,10A,TIN BELL,6,20/3/2023 8:26,2.5,501.0,France
900,20,PAPER KITE,2,20/3/2023 8:26,4,501.0,France
901,10A,"TIN BELL, OLD",1,1/4/2023 9:00,2.5,502.0,Spain
902,10A,TIN BELL,1,2/4/2023 9:00,2.5,,Spain
903,10A,TIN BELL,1,2/4/2023 9:00,2.5,0,Spain
904,30,WAX CRAYON,1,2/4/2023 9:30,1,,Spain
C905,20,damaged,-2,2/4/2023 10:00,4,501.0,France
C906,40,STAMP,-1,2/4/2023 11:00,4,502.0,Spain
"""


@pytest.fixture(scope="module")
def orders(backtest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    log = write(folder / "orders.csv", ORDER_LINES)
    results = backtest(log, out=folder / "out", until="ingest", quiet=True)
    names = ("interactions", "hidden", "guest_events", "items", "profile")
    return {name: tables.latest(str(results.path / "tables" / name)) for name in names}


def test_one_file_of_order_lines_is_enough(orders):
    assert rows_of(orders["interactions"], "user_id", "item_id") == [
        ("501", "10A"),
        ("501", "20"),
        ("502", "10A"),
    ]
    assert rows_of(orders["items"], "item_id", "title", "is_listed") == [
        ("10A", "TIN BELL", True),
        ("20", "PAPER KITE", True),
        ("30", "WAX CRAYON", True),
    ]
    assert rows_of(orders["guest_events"], "item_id") == [("10A",), ("10A",), ("30",)]
    assert rows_of(orders["hidden"], "user_id", "item_id") == [("501", "20"), ("502", "40")]
    said = "\n".join(profile(tables.read_counts(orders["profile"])))
    assert "3 events, 2 users, 3 items, 2023-03-20 08:26:00 to 2023-04-01 09:00:00" in said
    assert "no user_id: 3 (guests" in said and "return: 2 (no purchases" in said


def test_tables_have_their_declared_types_whether_or_not_they_are_empty(untidy, orders):
    for name, snapshot in [*untidy.items(), *orders.items()]:
        kind = IngestTask.Outputs.model_fields[name].annotation
        declared = {f.name: f.type for f in kind.SCHEMA if f.name != "first_seen"}
        assert {field.name: field.type for field in tables.dataset(snapshot).schema} == declared


def test_a_night_is_read_as_the_whole_log_was_and_nothing_counts_twice(orders, ingest, tmp_path):
    """Its dates show no order, its one title is not the commonest, and it repeats two guests."""
    header, *lines = ORDER_LINES.splitlines()
    lines = [*lines[3:5], "907,10A,BELL?,1,3/4/2023 9:00,2.5,0,Spain"]
    lines += ["908,50,FELT HAT,1,3/4/2023 9:00,9,501,France", "C909,10A,,-1,3/4/2023,2,502,Spain"]
    night = pd.DataFrame([line.split(",") for line in lines], columns=header.split(","))
    found = ingest(night, None, after=orders)
    assert rows_of(found["guest_events"], "item_id") == [*[("10A",)] * 3, ("30",)]
    assert ("501", "50", at(1680512400)) in events_of(found)
    assert len(events_of(found)) == 4
    assert ("502", "10A", True) in rows_of(found["hidden"], "user_id", "item_id", "is_return")
    titles = dict(rows_of(found["items"], "item_id", "title"))
    assert (titles["10A"], titles["50"]) == ("TIN BELL", "FELT HAT")
    before, after = (
        InferredRules.from_profile(tables.read_counts(t["profile"])) for t in (orders, found)
    )
    assert before == after
    for name in ("interactions", "hidden", "guest_events"):
        assert inodes(orders[name]) < inodes(found[name])
    counts = tables.read_counts(found["profile"])
    assert [counts[name] for name in ("events", "users", "guest events")] == [4, 2, 4]


def test_a_refresh_rewrites_only_the_file_in_which_an_event_changes(ingest, tmp_path):
    numbers = np.arange(size := ROWS_PER_PARTITION + 1)
    types = pa.array(["buy", "view"]).take(numbers % 2)
    log = {"user": numbers % 1000 + 1, "item": numbers % 7, "time": NOON + numbers, "type": types}
    catalog = pa.table({"id": range(6), "name": list("abcdef")})
    before = ingest(write(tmp_path / "log.parquet", log), catalog)
    night = f"user,item,time,type\n2,1,{NOON + 1},buy\n1,0,{NOON},view\nnew,6,{NOON + size},buy\n"
    after = ingest(write(tmp_path / "night.csv", night), None, {"targets": ["buy"]}, after=before)
    old, new = inodes(before["interactions"]), inodes(after["interactions"])
    assert (len(old), len(old & new)) == (2, 1)
    rows, counts = tables.read(after["interactions"]), tables.read_counts(after["profile"])
    assert counts["events"] == len(rows) == len(rows["timestamp"].unique()) == size + 1
    assert counts["targets"] == rows["is_target"].to_numpy().sum() == size // 2 + 3
    assert (counts["users"], counts["events on unlisted items"]) == (1001, size // 7 + 1)


def test_small_files_are_compacted_even_on_a_night_with_no_events(untidy, ingest, tmp_path):
    folder, rows = StoredPath(str(tmp_path / "log")), tables.read(untidy["interactions"])[:1]
    files = [folder / f"{n}.parquet" for n in range(MAX_SMALL_FILES)]
    for file in files:
        file.write_parquet(rows.set_column(0, "user_id", [[file.name]]))
    tables.commit_files(folder, files, rows.schema, "overwrite", "")
    before = untidy | {"interactions": tables.latest(folder.text)}
    found = ingest(write(tmp_path / "night.csv", HEADER), None, after=before)
    assert (events_of(found), len(inodes(found["interactions"]))) == (events_of(before), 1)
    assert tables.read_counts(found["profile"])["users"] == MAX_SMALL_FILES


def test_executors_read_a_large_log_and_a_copy_of_a_file_adds_no_guest(ingest, tmp_path):
    rows = [f"{user},a,{NOON},{'x' * 2**21}\n" for user in ("u", "", "")]
    paths = [write(tmp_path / f"{n}.csv", "user,item,time,note\n" + "".join(rows)) for n in "ab"]
    assert sum(path.stat().st_size for path in paths) > SMALL_BYTES
    found = ingest(paths, pa.table({"id": ["a"], "name": ["A"]}))
    assert events_of(found) == [("u", "a", at(NOON))]
    assert rows_of(found["guest_events"], "item_id", "number") == [("a", 1), ("a", 2)]


def test_a_refresh_needs_no_catalog_and_keeps_the_ids_of_thaw_0_3(untidy, ingest, tmp_path):
    row = {"user_id": ["17.0"], "item_id": ["a"], "timestamp": [at(NOON)]}
    earlier = {
        "interactions": stored(tmp_path / "log", row | {"is_target": [True], "is_seen": [True]}),
        "hidden": stored(tmp_path / "hidden", row),
        "items": untidy["items"],
        "profile": stored(tmp_path / "profile", {"name": ["last event"], "value": [NOON * 10**6]}),
    }
    log = f"user,item,time,title\n17.0,b,{NOON},Other\n17.0,new,{NOON},New\n"
    found = ingest(write(tmp_path / "night.csv", log), None, after=earlier)
    assert [event[:2] for event in events_of(found)] == [("17.0", i) for i in ("a", "b", "new")]
    listed = dict(rows_of(found["items"], "item_id", "is_listed"))
    assert listed == {"a": True, "b": True, "c": True, "new": False, "unlisted": False}
