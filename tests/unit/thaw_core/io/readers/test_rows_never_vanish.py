"""Every row of every file is kept or has a reason, or else the file is refused."""

import csv
import io
import json
import re
from datetime import time
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import given
from hypothesis import strategies as st
from shop_files import HEADER, json_lines, read, read_items, write

from thaw_core.errors import InputError
from thaw_core.io.readers.lines import LINE_LENGTH
from thaw_core.io.readers.typed_files import delta_files
from thaw_core.io.sources import describe
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Ingest

NAMES = ["user_id", "item_id", "timestamp", "note"]
DAY = "2024-03-15"
NOTES = st.text(' ab,;\t"\\\n\r|é', max_size=8)
FOLDERS = st.sampled_from(["", "2024/", "day=1/", "a/b/", "_day=2/"])
FILES = st.tuples(FOLDERS, st.sampled_from(["csv", "tsv", "csv.gz", "jsonl", "parquet"]))


def saved(form, rows):
    if form == "parquet":
        return {name: [row[n] for row in rows] for n, name in enumerate(NAMES)}
    if form == "jsonl":
        return json_lines(NAMES, rows)
    text = io.StringIO()
    csv.writer(text, delimiter="\t" if form == "tsv" else ",").writerows([NAMES, *rows])
    return text.getvalue()


def events(*users):
    return {"user_id": list(users), "item_id": ["a"] * len(users), "timestamp": [DAY] * len(users)}


@given(
    st.lists(
        st.tuples(FILES, st.lists(st.tuples(st.booleans(), NOTES), min_size=1)),
        min_size=1,
        max_size=3,
    )
)
def test_each_row_of_well_formed_files_comes_out_once(files):
    with TemporaryDirectory() as folder:
        expected = []
        for n, ((place, form), notes) in enumerate(files):
            rows = [(f"u{n}-{k}", "a", DAY if ok else "soon", x) for k, (ok, x) in enumerate(notes)]
            write(Path(folder, f"{place}{n}.{form}"), saved(form, rows))
            expected += [
                (row[0], None if row[2] == DAY else "unreadable timestamp") for row in rows
            ]
        write(Path(folder, "good.csv"), f"{HEADER}good,a,{DAY}")
        try:
            found = read(folder, "user_id", "reason", max_rejected=1)
        except InputError as question:
            assert "look like rows" in str(question)
            found = read(folder, "user_id", "reason", max_rejected=1, log_quoting="standard")
    assert sorted(found) == sorted([*expected, ("good", None)])


@given(
    st.lists(st.text(' a,"\\', max_size=4), min_size=2, max_size=8),
    st.sampled_from([",", "\t"]),
    st.integers(0, 3),
)
def test_no_stray_quote_swallows_a_row(notes, delimiter, position):
    def line(cells, note):
        return delimiter.join([*cells[:position], note, *cells[position:]]) + "\n"

    text = line(NAMES[:3], "note") + line(["good", "a", DAY], "")
    text += "".join(line([f"u{n}", "a", DAY], note) for n, note in enumerate(notes))
    with TemporaryDirectory() as folder:
        path = write(Path(folder, "log.csv"), text)
        try:
            found = read(path, "user_id", "reason", max_rejected=1)
        except InputError as refusal:
            assert re.match(r"Line \d+ .* quote .*log_quoting=none", str(refusal))
            found = read(path, "user_id", "reason", max_rejected=1, log_quoting="none")
    assert len(found) == 1 + len(notes)
    assert all(reason or user == f"u{n}" for n, (user, reason) in enumerate(found[1:]))


def test_a_line_break_in_a_value_is_fine_in_any_column(tmp_path):
    log = f'user,note,item,date,shipped,phone\nu,"Ring,\nthen wait",a,{DAY},{DAY},5550001111\n'
    assert read(write(tmp_path / "log.csv", log), "user_id", "item_id") == [("u", "a")]
    items = write(tmp_path / "items.csv", 'description,id,name\n"Tall.\nRed.",7,Jug\n')
    assert read_items(items, "item_id", "description") == [("7", "Tall. Red.")]


def test_quotes_that_enclose_a_catalogs_rows_are_a_question(tmp_path):
    text = 'id,name,size\n1,Pan,"big\n2,Pot,small\n3,Lid,12"\n4,Cup,\n'
    path = write(tmp_path / "items.csv", text)
    with pytest.raises(InputError, match=r"Line 2 .* until line 4.*catalog_quoting"):
        read_items(path, "item_id")
    assert read_items(path, "item_id", catalog_quoting="none") == ["1", "2", "3", "4"]
    assert read_items(path, "item_id", catalog_quoting="standard") == ["1", "4"]


@pytest.mark.parametrize(
    ("row", "title"),
    [
        ('7,"Tee\nXS,S,M",x', "Tee XS,S,M"),
        (r'7,"Frame 8\" wide, \"oak\"",x', 'Frame 8" wide, "oak"'),
        (r'7,"Frame 8\"",x', 'Frame 8"'),
        (r'7,"A, B\",x', "A, B\\"),
        ('7,"Oak" frame,x', '"Oak" frame'),
        ('7,"Frame 8" wide",x', 'Frame 8" wide'),
        ('"7" , "Frame" ,x', "Frame"),
        ("7,Frame", "Frame"),
        ("7,Frame,x,,", "Frame"),
    ],
)
def test_csv_as_programs_write_it(tmp_path, row, title):
    path = write(tmp_path / "items.csv", f"id,name,brand\n{row}\n8,Cup,y\n")
    assert read_items(path, "item_id", "title", "reason") == [
        ("7", title, None),
        ("8", "Cup", None),
    ]


def test_an_unquoted_comma_or_line_break_shifts_no_cell_unnoticed(tmp_path):
    path = write(
        tmp_path / "items.csv", "id,name,brand\n1,Cup,Acme\n2,Mug, blue,\n,,,,\n3,Jug\nred, tall\n"
    )
    assert read_items(path, "reason", max_rejected=1) == [
        None,
        "malformed line",
        "empty row",
        None,
        "malformed line",
    ]


def test_a_dropped_row_is_kept_with_its_place(tmp_path):
    text = f'Report\n\n{",".join(NAMES)}\nu,a,{DAY},"two\nlines"\nv,a,{DAY},x,y\n\nTotal,,,9\n'
    path = write(tmp_path / "log.csv", text)
    assert read(path, "reason", "row", "place")[1:] == [
        ("malformed line", f"v,a,{DAY},x,y", f"{path}:6"),
        ("empty row", "{}", f"{path}:7"),
        ("row of totals", '{"user_id":"Total"}', f"{path}:8"),
    ]


def test_files_that_were_joined_end_to_end(tmp_path):
    text = f"{HEADER}u,a,{DAY}\n"
    path = write(tmp_path / "log.csv", f"{text}\ufeff{text}")
    assert read(path, "reason") == [None, "repeated header", None]
    with pytest.raises(InputError, match=r"Line 3 .* is another header"):
        read(write(path, f"{text}item_id,user_id,timestamp\na,u,{DAY}\n"), "reason")


def test_movielens_1m(tmp_path):
    log = write(tmp_path / "ratings.dat", "1::12::5::978300000\n")
    items = write(tmp_path / "movies.dat", '12::"Up", Again (1999)::Drama|War\n')
    assert read(log, "user_id", "item_id", "is_guessed") == [("1", "12", False)]
    assert read_items(items, "title", "categories") == [('"Up", Again (1999)', "Drama|War")]


@pytest.mark.parametrize("given", ["{}", "{}/**/*.*", "{}/event_type=*/*"])
@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_partitions_are_columns(tmp_path, given, form):
    for kind in ("buy", "view"):
        write(tmp_path / f"event_type={kind}/p.{form}", saved(form, [(kind, "a", DAY, "")]))
    found = read(given.format(tmp_path), "user_id", "event_type")
    assert found == [("buy", "buy"), ("view", "view")]


def test_each_parquet_file_has_its_own_schema_and_side_files_are_left_out(tmp_path):
    odd = {"id": pa.array([UUID(int=1).bytes], pa.uuid()), "at": [time(9, 30)], "type": ["buy"]}
    write(tmp_path / "a.parquet", events(1))
    write(tmp_path / "later/b.parquet", events(2.0) | odd)
    write(tmp_path / "no_suffix", events("3"))
    for name in ("manifest", "_SUCCESS", "_temporary/c.parquet", ".a.parquet.crc", "README.txt"):
        write(tmp_path / name, "x")
    found = sorted(read(tmp_path, "user_id", "event_type"))
    assert found == [("1", None), ("2", "buy"), ("3", None)]


def test_a_large_parquet_file_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("thaw_core.io.readers.reading.SPLIT_BYTES", 1000)
    users = [f"u{n}" for n in range(50)]
    rows = pa.table(events(*users) | {"item_id": [*["a"] * 49, None]})
    pq.write_table(rows, path := tmp_path / "log.parquet", row_group_size=7)
    assert read(path, "user_id") == users
    assert read(path, "place")[-1] == f"{path}:50"


def test_a_delta_table_has_no_deleted_rows_and_a_part_of_one_is_refused(tmp_path):
    rows = pa.table(events("gone", "b", "c") | {"type": ["a b", "a b", "buy"]})
    write_deltalake(tmp_path / "log", rows, partition_by=["type"])
    DeltaTable(tmp_path / "log").delete("user_id = 'gone'")
    assert read(tmp_path / "log", "user_id", "event_type") == [("b", "ab"), ("c", "buy")]
    for part in ("log/type=buy", "log/**/*.parquet", ""):
        with pytest.raises(InputError, match=r"Delta table .*/log, .*give that folder"):
            read(tmp_path / part, "user_id")


def test_a_delta_table_that_may_have_deletion_vectors_is_read_by_its_engine(tmp_path):
    rows = pa.table(events("gone", "b") | {"type": ["view", "buy"]})
    features = {"delta.enableDeletionVectors": "true"}
    write_deltalake(tmp_path, rows, partition_by=["type"], configuration=features)
    DeltaTable(tmp_path).delete("user_id = 'gone'")
    assert delta_files(StoredPath(str(tmp_path))) is None
    assert read(tmp_path, "user_id", "event_type") == [("b", "buy")]


def test_a_json_key_may_first_appear_late(tmp_path):
    text = json_lines(["id", "name"], [(n, "x") for n in range(300)])
    text += json_lines(["id", "name", "Brand"], [(300, "y", "Acme")])
    assert read_items(write(tmp_path / "items.jsonl", text), "brand")[299:] == [None, "Acme"]


def test_each_item_of_a_basket_is_a_row(tmp_path):
    lines = [{"sku": "a", "qty": 1}, {"sku": "b", "qty": -1}]
    orders = {"user": [{"id": "u"}, {"id": "v"}], "ts": [DAY] * 2, "lines": [lines, []]}
    text = json_lines(orders, zip(*orders.values(), strict=True))
    for path in (write(tmp_path / "a.jsonl", text), write(tmp_path / "a.parquet", orders)):
        with pytest.raises(InputError, match=r"--set ingest.columns.item_id=lines.sku$"):
            read(path, "item_id")
        columns = {"item_id": "lines.sku", "quantity": "lines.qty"}
        assert read(path, "user_id", "item_id", "reason", columns=columns) == [
            ("u", "a", None),
            ("u", "b", "return"),
            ("v", "[]", "not about an item"),
        ]
    path = write(tmp_path / "a.csv", f"""{HEADER}u,"['a', 7]",{DAY}""")
    assert read(path, "item_id") == ["a", "7"]


@pytest.mark.parametrize("depth", [900, 100_000])
def test_a_deeply_nested_line_is_one_broken_row(tmp_path, depth):
    good = json.dumps({"user": "u", "item": "a", "ts": DAY})
    deep = f'{{"item": "a", "ts": "{DAY}", "user": {"[" * depth}{"]" * depth}}}'
    reasons = read(write(tmp_path / "log.jsonl", f"{good}\n{deep}\n{good}"), "reason")
    assert [bool(reason) for reason in reasons] == [False, True, False]


@pytest.mark.parametrize(
    ("name", "row", "count", "cause"),
    [
        ("log.csv.gz", "x,y\n", 5_000_000, "unpacks to more than 250 times"),
        ("log.csv", "x y\n", 300_000, "of the first 131,072 rows"),
        ("log.csv", "x", LINE_LENGTH + 9, "Line 3 .* more than 8 MB"),
    ],
    ids=["gzipped", "plain", "long"],
)
def test_junk_is_refused_before_its_end(tmp_path, name, row, count, cause):
    with pytest.raises(InputError, match=cause):
        read(write(tmp_path / name, f"{HEADER}u,a,{DAY}\n{row * count}"), "reason")


def test_a_file_that_unpacks_too_far_only_after_its_start_is_refused(tmp_path):
    start = "".join(f"{UUID(int=n * 7**30)},a,{DAY}\n" for n in range(3000))
    path = write(tmp_path / "log.csv.gz", HEADER + start + f"u,a,{DAY},{' ' * 9999}\n" * 5000)
    describe("interactions", path, Ingest())
    with pytest.raises(InputError, match="unpacks to more than 250 times"):
        read(path, "reason")


def test_a_file_that_is_cut_short_or_not_utf8_is_refused(tmp_path):
    text = HEADER + "".join(f"u{n},a,{n}\n" for n in range(30_000))
    path = write(tmp_path / "log.csv.gz", text)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"cannot be read.*cut short"):
        read(path, "reason")
    with pytest.raises(InputError, match="not UTF-8, as line 30,002 shows"):
        read(write(tmp_path / "log.csv", f"{text}José,a,1\n".encode("latin-1")), "reason")
