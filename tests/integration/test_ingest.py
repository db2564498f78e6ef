import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import at, rows_of, stored

from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.layouts import LINE_BYTES
from thaw_jobs.staging import text_fault

HEADER = "user_id,item_id,timestamp\n"
IDS = ["B00X", "007", "7", "1e5", "NA", "null"]
NOON = 1400068800
EVENTS = [("u", item, at(NOON + n)) for n, item in enumerate(IDS)]
ITEMS = [(item, f'Title, "{item}"') for item in IDS]


def write(path, text):
    content = text if isinstance(text, bytes) else text.encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def json_lines(names, rows):
    return "".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)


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
    log += "v,unlisted,1400000030\nv, b ,1400000001\nv,b,soon\n,b,1\nv,b,1,extra\n"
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
    ("name", "content", "cause"),
    [
        ("log.csv", HEADER + "u,a,01/02/2024\n", "day or the month.*01/02/2024.*date_order"),
        ("log.csv", HEADER + "u,a,13/02/2024\nu,a,02/13/2024\n", "day or the month"),
        ("log.csv", HEADER + "u,a,45322.5\n", "ingest.time_unit"),
        ("log.csv", HEADER + "u,a,1\nu,x,2\nu,y,3\n", "2 of 3 events.*ingest.max_unlisted"),
        ("log.csv", HEADER + "u,a,1\nu,a,2\nu,7,3\n", "'7' where.*'007'.*leading zeros"),
        ("log.csv", "a,007,1400000000\n", "no header.*ingest.log_header"),
        ("log.csv", HEADER + "u,a,1.40007E+09\nu,a,1.40008E+09\n", "unreadable timestamp"),
        ("log.csv", HEADER + ",,\n", "has no rows"),
        ("log.csv", HEADER + "u,other,1\n", "No item of the log is in"),
        ("log.csv", HEADER + 'u,a,1\nu,"a,2\nu,a,3\nu,a,4\n', "quote that is not closed"),
        ("log.csv", (HEADER + "José,a,1\n").encode("latin-1"), "not UTF-8, as line 2"),
        ("log.jsonl", '{"user_id": "u", "timestamp": 1}\n', "no item_id column"),
        ("log.jsonl", "{'user_id'\n", "no readable row"),
    ],
)
def test_a_log_that_cannot_be_trusted_is_refused(ingest, tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        catalog = write(tmp_path / "i.csv", "item_id,title\na,A\n007,B\n")
        ingest(write(tmp_path / name, content), catalog)


def test_a_download_that_was_cut_short_is_refused(ingest, tmp_path):
    whole = gzip.compress((HEADER + "".join(f"u{n},a,{n}\n" for n in range(30_000))).encode())
    (tmp_path / "log.csv.gz").write_bytes(whole[:-100])
    with pytest.raises(InputError, match="cannot be read"):
        ingest(tmp_path / "log.csv.gz", write(tmp_path / "i.csv", "item_id,title\na,A\n"))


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


def test_a_line_past_the_limit_is_refused_wherever_it_stands(tmp_path):
    lines = b"x" * 99 + b"\n"
    for length, fault in ((LINE_BYTES, ""), (LINE_BYTES + 1, "log has a line of more than 8 MB")):
        path = write(tmp_path / "log.csv", lines * 200_000 + b"x" * length + b"\n" + lines)
        assert text_fault(str(path), "log").partition(",")[0] == fault
