"""Ingest on Spark. The parsing of single rows is tested in tests/unit/thaw_core/io."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import at, rows_of, stored
from shop_files import HEADER, json_lines, write

from thaw.console.profiles import profile
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.io.readers.inferred import InferredRules
from thaw_core.stages.specs.preparing import IngestTask
from thaw_jobs.ingest.loading import SMALL_BYTES

IDS = ["B00X", "007", "7", "1e5", "NA", "null"]
NOON = 1400068800
EVENTS = [("u", item, at(NOON + n)) for n, item in enumerate(IDS)]
ITEMS = [(item, f'Title, "{item}"') for item in IDS]


def events_of(found):
    return rows_of(found["interactions"], "user_id", "item_id", "timestamp")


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
        declared = {f.name: f.type for f in kind.SCHEMA if f.name not in kind.OPTIONAL}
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
