"""The other columns of a catalog, a users file or a log of order lines."""

from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from shop_files import HEADER, json_lines, read, write

from thaw.config import settings_from
from thaw.runtime import inputs
from thaw_core.errors import InputError
from thaw_core.io.readers.attribute_cells import read_values

CATALOG = {
    "id": ["007", "b"],
    "name": ["A", "B"],
    "description": ["Tall", None],
    "image": ["a.png", None],
    "Brand": [" Acme ", "N/A"],
    "size": [1.0, None],
    "price": [2.5, 0.1],
    "in_stock": [True, False],
    "tags": [["red", " new", "red", ""], []],
    "maker": [{"city": "Oslo"}, None],
    "note": ["x" * 201, "NULL"],
}
EXPECTED = [
    "Brand=Acme id=007 in_stock=true price=2.5 size=1 tags=red tags=new",
    "id=b in_stock=false price=0.1",
]


def attributes(given, kind="items", **settings):
    rows = read(given, "attributes", kind=kind, **settings)
    return [" ".join(f"{pair['name']}={pair['value']}" for pair in row) for row in rows]


def described(out, log, items=None, users=None, **given):
    settings = settings_from({"profile": "cpu", "runs": ["popular"]} | given)
    return inputs.describe(log, items, settings, out / "out", users=users)


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "delta", "vectors", "pandas", "arrow"])
def test_every_format_gives_the_same_attributes(tmp_path, form):
    path, frame = tmp_path / f"items.{form}", pd.DataFrame(CATALOG)
    if form == "csv":
        frame.to_csv(path, index=False)
    elif form == "jsonl":
        write(path, json_lines(CATALOG, zip(*CATALOG.values(), strict=True)))
    elif form == "parquet":
        write(path, CATALOG | {"price": pa.array(CATALOG["price"], pa.float32())})
    elif form in ("delta", "vectors"):
        features = {"delta.enableDeletionVectors": "true"} if form == "vectors" else None
        write_deltalake(path, pa.table(CATALOG), partition_by=["in_stock"], configuration=features)
    else:
        log = write(tmp_path / "log.csv", f"{HEADER}u,b,1")
        path = described(tmp_path, log, frame if form == "pandas" else pa.table(frame))[
            "items"
        ].path
    assert sorted(attributes(path)) == EXPECTED


@pytest.mark.parametrize(
    ("cell", "values"),
    [
        ("2.50", ["2.5"]),
        (100, ["100"]),
        ("10.0", ["10"]),
        ("007.0", ["007.0"]),
        ("TRUE", ["true"]),
        ("NA", ["NA"]),
        ("Salt &amp; <b>", ["Salt &amp; <b>"]),
        ("[2 pack] soap [new]", ["[2 pack] soap [new]"]),
        ('[["Food", "Spice"], ["Food", 1.0, null, {"a": 1}]]', ["Food", "Spice", "1"]),
        (list(range(384)), []),
    ],
)
def test_a_cell_is_read_as_its_values(cell, values):
    assert read_values(cell) == values


def test_a_parquet_column_may_have_any_type(tmp_path):
    odd = {
        "at": pa.array([datetime(2024, 1, 31, 9, 30)], pa.timestamp("ns")),
        "day": [date(2024, 1, 31)],
        "price": [Decimal("2.50")],
        "shade": pa.array(["red"]).dictionary_encode(),
        "nothing": pa.nulls(1),
        "parts": [[{"id": 1}]],
        "sizes": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "vector": pa.array([[0.5] * 384], pa.list_(pa.float32(), 384)),
        "picture": [b"\xff" * 1000],
    }
    path = write(tmp_path / "items.parquet", {"id": [1], "name": ["A"]} | odd)
    assert attributes(path) == ["at=2024-01-31 09:30:00 day=2024-01-31 id=1 price=2.5 shade=red"]


def test_variants_share_their_products_attributes(tmp_path):
    text = "Handle,Title,Type,Variant SKU,Variant Price\ntee,Tee,Shirt,S,5\ntee,,,M,\ncap,Cap,,C,\n"
    assert attributes(write(tmp_path / "items.csv", text))[1:] == [
        "Handle=tee Type=Shirt Variant SKU=M",
        "Handle=cap Variant SKU=C",
    ]


def test_a_log_keeps_only_the_columns_about_its_items(tmp_path):
    text = (
        "user,item,time,title,Category,genre,Brand,Country,Colour\nu,a,1,A,Toys,Fun,Acme,FR,red\n"
    )
    path = write(tmp_path / "log.csv", text)
    assert attributes(path, "interactions") == ["Brand=Acme Category=Toys genre=Fun"]
    saved = described(tmp_path, pd.read_csv(path), **{"ingest.item_columns": ["colour"]})
    assert attributes(saved["interactions"].path, "interactions", item_columns=["colour"]) == [
        "Brand=Acme Category=Toys Colour=red genre=Fun"
    ]
    with pytest.raises(InputError, match=r"no column 'color': mend ingest.item_columns"):
        described(tmp_path, path, **{"ingest.item_columns": ["color"]})


def test_a_users_file_has_ids_as_the_log_has(tmp_path):
    path = write(tmp_path / "users.csv", "Country,Kunde\nNA,17.0\nFR,\n,\n,007\n")
    with pytest.raises(InputError, match=r"--set ingest.columns.users_user_id=Kunde"):
        read(path, "user_id", kind="users")
    for setting in ("user_id", "users_user_id"):
        assert read(path, "user_id", "reason", kind="users", columns={setting: "Kunde"}) == [
            ("17", None),
            (None, "no user_id"),
            (None, "empty row"),
            ("007", None),
        ]
    log = write(tmp_path / "log.csv", "user,item,time,title\nu,a,1,A")
    users = described(tmp_path, log, users=pd.DataFrame({"id": [1], "Country": ["NA"]}))["users"]
    assert attributes(users.path, "users") == ["Country=NA"]
