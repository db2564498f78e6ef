"""Ids, times, returns and texts mean what the shop meant, or the file is refused."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from shop_files import HEADER, json_lines, read, read_items, write

from thaw_core.errors import InputError
from thaw_core.io.readers.ids import UserStats, is_guest
from thaw_core.io.readers.values import read_text

DAY = "2024-03-15"
MOMENT = datetime(2024, 7, 15, 8, 30, tzinfo=UTC)
KEY = UUID("c0ffee00-1234-4abc-8def-0123456789ab")


@pytest.fixture
def column(tmp_path):
    """Reads a log in which one column has these values: a list as CSV, an array as Parquet."""

    def run(name, values, shown=None, **settings):
        columns = {"user_id": ["u"], "item_id": ["a"], "timestamp": [DAY]}
        columns = {key: cells * len(values) for key, cells in columns.items()} | {name: values}
        if isinstance(values, pa.Array):
            return read(write(tmp_path / "log.parquet", columns), shown or name, **settings)
        rows = [columns, *zip(*columns.values(), strict=True)]
        text = "".join(";".join(map(str, row)) + "\n" for row in rows)
        return read(write(tmp_path / "log.csv", text), shown or name, **settings)

    return run


@pytest.mark.parametrize(
    ("values", "ids"),
    [
        (["17", "17.0", "17.000", "007", "1.10", "1e5"], ["17", "17", "17", "007", "1.10", "1e5"]),
        ([r"\N", "NULL", "(not set)", "", "Guest", "NA", "0"], [*[None] * 5, "NA", "0"]),
        (["1.2345678E7", "1e+05"], ["12345678", "100000"]),
        (pa.array([17.0, float("nan"), None]), ["17", None, None]),
        (pa.array([Decimal(170)], pa.decimal128(38, 10)), ["170"]),
        (pa.array([KEY.bytes], pa.uuid()), [str(KEY)]),
        (pa.array([KEY.bytes, b"plain", b"\xff\x01"]), [str(KEY), "plain", "ff01"]),
        (pa.array([2**64 - 1], pa.uint64()), [str(2**64 - 1)]),
        (pa.array(["x"]).dictionary_encode(), ["x"]),
    ],
)
def test_user_ids(column, values, ids):
    assert column("user_id", values) == ids


@pytest.mark.parametrize(
    "values", [["5.12345E+12"], ["5,12E+12"], pa.array([2.0**60]), pa.array([2e7], pa.float32())]
)
@pytest.mark.parametrize("name", ["user_id", "item_id"])
def test_ids_that_have_lost_digits_are_refused(column, name, values):
    with pytest.raises(InputError, match=r"export .* again"):
        column(name, values)


def test_settings_say_which_ids_are_real(column):
    values, settings = ["5.1E+12", "1.0", "NULL", "99"], {"real_ids": ["NULL"], "guest_ids": [99]}
    assert column("user_id", values, exact_ids=True, **settings) == [*values[:3], None]


def test_an_ambiguous_user_is_judged_by_the_others():
    named, from_one = UserStats(50, 250, 20, 0, None), UserStats(50, 250, 20, 50, 1)
    assert is_guest("0", 1, named, "log") and is_guest("0", 1, UserStats(9, 9, 1, 9, 12000), "log")
    assert is_guest("NA", 1, from_one, "log") and is_guest("-1", 1, from_one, "log")
    assert not is_guest("0", 25, from_one, "log") and not is_guest("null", 6, named, "log")
    for user, others in (("0", from_one), ("0", UserStats(50, 1500, 32, 50, 1)), ("null", named)):
        with pytest.raises(InputError, match=r"ingest.guest_ids.*ingest.real_ids"):
            is_guest(user, 55, others, "log")


def test_mongodbs_wrappers_are_opened_and_other_objects_are_no_ids(tmp_path):
    names, when = ["userId", "sku", "createdAt"], {"$date": {"$numberLong": "1721032200000"}}
    path = write(tmp_path / "log.json", json_lines(names, [({"$oid": "5f"}, "a", when)]))
    assert read(path, "user_id", "timestamp") == [("5f", MOMENT)]
    write(path, json_lines(names, [({"key": "5f"}, "a", DAY)]))
    with pytest.raises(InputError, match=r"nested user_id.*columns.user_id=outer.inner"):
        read(path, "user_id")
    assert read(path, "user_id", columns={"user_id": "userId.key"}) == ["5f"]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("202407150830", {}),
        ("20240715083000", {}),
        ("1721032200", {}),
        ("1.7210322E9", {}),
        ("2024/7/15 8:30", {}),
        ("2024-07-15 12:30 AM -0800", {}),
        ("7/15/2024 12:30:00 PM +04:00", {}),
        ("1721032200000000000", {}),
        ("2024-07-15 04:30:00 EDT", {}),
        ("2024-07-15 10:30 CEST", {}),
        ("2024-07-15 08:30:00.000000 UTC", {}),
        ("7/15/2024 1:30 AM PDT", {}),
        ("Mon Jul 15 04:30:00 EDT 2024", {}),
        ("Mon Jul 15 2024 09:30:00 GMT+0100 (British Summer Time)", {}),
        ("2024-07-15 10:30:00 Europe/Paris", {}),
        ("2024-07-15T10:30:00+02:00[Europe/Paris]", {}),
        ("2024-07-15 09:30:00 BST", {"time_zone": "Europe/London"}),
        ("2024-07-15 14:00:00 IST", {"time_zone": "Asia/Kolkata"}),
        ("2024-07-15 09:30:00", {"time_zone": "Europe/London"}),
        ("45488.354166667", {"time_unit": "days"}),
        ("1721032200", {"time_unit": "days"}),
    ],
)
def test_one_moment_however_it_is_written(column, text, settings):
    assert column("timestamp", [text], **settings) == [MOMENT]


def test_native_times(column):
    for unit in ("s", "ns"):
        assert column("timestamp", pa.array([MOMENT], pa.timestamp(unit, "Asia/Tokyo"))) == [MOMENT]
    local = pa.array([datetime(2024, 7, 15, 9, 30)])
    assert column("timestamp", local, time_zone="Europe/London") == [MOMENT]
    assert column("timestamp", pa.array([date(2024, 7, 15)])) == [MOMENT.replace(hour=0, minute=0)]
    assert column("timestamp", pa.array([MOMENT.timestamp()])) == [MOMENT]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([f"{DAY} 09:30 GMT"] * 99 + [f"{DAY} 09:30 BST"], "BST.*ingest.time_zone"),
        ([f"{DAY} 09:30:00 CST"], "CST.*ingest.time_zone"),
        ([2023, 2024], "look like years"),
        ([202401, 202412], "look like months"),
        ([240131, 240201], "look like dates"),
        ([31012024, 1022024], "look like dates"),
        ([93000, 174500], "look like times of day"),
        ([2024013109], "look like hours"),
        ([2401310930], "look like times, as in"),
        ([638400000000000000], "ticks"),
        ([19800, 19801], "look like days since 1970"),
        ([0, 45322.5], "ingest.time_unit to days"),
        (pa.array([1.7e9], pa.float32()), "float32"),
        (["01/02/2024"], "day or the month.*01/02/2024.*date_order"),
        (["13/02/24"], "day or the month"),
        (["13/02/2024"] * 99 + ["02/13/2024"], "day or the month"),
        (["1.40007E+09"], "unreadable timestamp"),
        (["2024-13-01"], "unreadable timestamp"),
        (["9" * 20, "1e999"], "unreadable timestamp"),
    ],
)
def test_times_that_would_need_a_guess_are_refused(column, values, cause):
    with pytest.raises(InputError, match=cause):
        column("timestamp", values)


def test_small_numbers_are_a_counter_only_by_themselves(column):
    assert [t.timestamp() for t in column("timestamp", [1, 2, 2024])] == [1, 2, 2024]
    assert column("timestamp", [2024], time_unit="s")[0].timestamp() == 2024
    for placeholder in (0, -1, 2024, "1970-01-01 00:00:00", "1900-01-01"):
        assert column("timestamp", [placeholder, 1721032200]) == [None, MOMENT]


def test_one_files_dates_show_the_order_of_anothers(tmp_path):
    write(tmp_path / "a.csv", f"{HEADER}u,a,03/07/2024\n")
    write(tmp_path / "b.csv", f"{HEADER}u,a,15/07/2024\n")
    assert [(t.month, t.day) for t in read(tmp_path, "timestamp")] == [(7, 3), (7, 15)]


@pytest.mark.parametrize(
    ("day", "clock", "hour"),
    [
        ("2024-07-15", "08:30:00", 8),
        ("15/07/2024", "8:30 PM", 20),
        (date(2024, 7, 15), time(8, 30), 8),
        (datetime(2024, 7, 15), "08:30", 8),
        ("2024-07-15", 1721032200, 8),
        ("2024-07-15", 83000, 0),
        ("2024-07-15", datetime(1970, 1, 1, 8, 30), 8),
        (date(2024, 7, 15), MOMENT, 8),
    ],
)
def test_a_date_column_and_a_time_column(tmp_path, day, clock, hour):
    columns = {"user": ["u"], "item": ["a"], "Order Date": [day], "Order Time": [clock]}
    found = read(write(tmp_path / "log.parquet", columns), "timestamp")
    assert found == [MOMENT.replace(hour=hour, minute=30 if hour else 0)]


def test_a_time_that_is_a_duration_gives_way_to_any_date(tmp_path):
    path = write(tmp_path / "log.csv", "user,item,time,created_at\nu,a,42,2024-07-15T08:30Z\n")
    assert read(path, "timestamp") == [MOMENT]


def test_a_negative_quantity_is_a_return_whatever_the_type_but_a_carts(tmp_path):
    text = f"user,item,date,type,qty\nu,a,{DAY},Mugs,-1 pcs\nu,a,{DAY},remove_from_cart,-1\n"
    assert read(write(tmp_path / "log.csv", text), "reason") == ["return", None]


def test_returns_by_quantity_and_by_type(column):
    quantities = [2, "1,5", "", -1, "(3)", "4-", "\u22121", 0]
    reasons = [None, None, None, *["return"] * 4, "quantity is zero"]
    assert column("Quantity", quantities, "reason") == reasons
    types = ["Order Refunded", "RETURN", "order_cancelled", "return_visit", "view", "rma"]
    assert column("event", types, "reason") == [*["return"] * 3, None, None, None]
    assert column("event", types, "reason", events={"returns": ["rma"]}) == [*[None] * 5, "return"]
    assert column("event", ["return"], "reason", events={"history": ["return"]}) == [None]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([{"id": 3, "name": "Garden", "slug": "g"}, {"id": 4, "name": "Tools"}], "Garden, Tools"),
        ({"@type": "Brand", "name": "Fiskit"}, "Fiskit"),
        ({"de": "Spaten", "en": "Spade"}, "Spade"),
        ({"rendered": "<p>Spade</p>"}, "Spade"),
        ({"id": 3}, None),
        ("[{'id': 3, 'name': 'Garden'}]", "Garden"),
        ("[2 pack] Spade {large}", "[2 pack] Spade {large}"),
        (f"<style>{'p{margin:0}' * 200}</style><section>Digs.</section>", "Digs."),
        (f'<img src="data:image/png;base64,{"QUJD" * 900}">Digs.', "Digs."),
        (".box td{color:red;top:0} Digs. <script>let a = 1</script><!-- x -->", "Digs."),
        ("@media (min-width: 9px) { div.a { top: 0 } } p{top:0} Digs.", "Digs."),
        ("Digs 3 < 4 beds &amp; more", "Digs 3 < 4 beds & more"),
        (r"\N", None),
    ],
)
def test_only_words_reach_the_models(tmp_path, value, text):
    path = write(tmp_path / "items.jsonl", json.dumps({"id": 1, "name": "x", "description": value}))
    assert read_items(path, "description") == [text]


@pytest.mark.parametrize("piece", ["<style", "<a ", "<!--", "{a:", ".a ", "&a", "a", "data:a"])
def test_markup_that_never_closes_takes_linear_time(piece):
    assert len(read_text(f"x {piece * 50_000}", is_html_page=True)) <= 1000


def test_a_bad_optional_value_is_blank_and_its_item_stays(tmp_path):
    rows = ["a,A,0000-00-00,backorder", "b,B,soon,n/a", f"c,C,{DAY},ask", "d,D,0,sold out"]
    rows += ["e,E,NULL,https://schema.org/InStock", "Total,,,12"]
    path = write(tmp_path / "items.csv", "\n".join(["id,name,launch_date,availability", *rows]))
    assert read_items(path, "launched_at", "is_available", "reason") == [
        (None, True, None),
        (None, None, None),
        (datetime(2024, 3, 15, tzinfo=UTC), None, None),
        (None, False, None),
        (None, True, None),
        (None, True, "row of totals"),
    ]
    write(path, "id,name,launch_date\n" + "a,A,spring\n" * 3)
    with pytest.raises(InputError, match=r"3 of the 3 values.*ingest.columns.launched_at=''"):
        read_items(path, "reason")
    assert read_items(path, "reason", columns={"launched_at": ""}) == [None] * 3


def test_each_nested_variant_is_an_item(tmp_path):
    product = {"title": "Cap", "category": ["Hats", "Wool"], "sizes": [{"sku": 1}, {"sku": 2}]}
    path, columns = (
        write(tmp_path / "a.jsonl", json.dumps(product)),
        {"catalog_item_id": "sizes.sku"},
    )
    found = read_items(path, "item_id", "categories", columns=columns)
    assert found == [("1", "Hats, Wool"), ("2", "Hats, Wool")]


def test_a_variant_has_its_products_texts(tmp_path):
    text = "Handle,Title,Vendor,Variant SKU\ncap,Cap,Hatco,c1\ncap,,,c2\ncap,,,\nbag,,,b1\n"
    assert read_items(write(tmp_path / "items.csv", text), "title", "brand", "reason") == [
        ("Cap", "Hatco", None),
        ("Cap", "Hatco", None),
        ("Cap", "Hatco", "not about an item"),
        (None, None, None),
    ]
