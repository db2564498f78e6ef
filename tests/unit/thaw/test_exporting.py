import csv
import json

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from making import at

from thaw import exporting
from thaw_core.errors import InputError

IDS = ["B00X", "007", "7", "1e5", "NA", "null", "-x7Q"]
TITLES = ["=1+1", "+SUM(A1)", "@cmd", " -2", 'a "b",\nc', "Crème", None]


@pytest.fixture
def table(tmp_path):
    rows = {"item_id": IDS, "title": TITLES, "timestamp": [at(1.5)] * 7, "items": [["a", "b"]] * 7}
    return ds.dataset(pa.table(rows))


def test_parquet_and_json_lines_keep_every_value(table, tmp_path):
    exporting.write(table, tmp_path / "t.parquet")
    exporting.write(table, tmp_path / "t.jsonl")
    lines = list(map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines()))
    for rows in (pq.read_table(tmp_path / "t.parquet").to_pylist(), lines):
        assert [(row["item_id"], row["title"]) for row in rows] == list(
            zip(IDS, TITLES, strict=True)
        )
    assert lines[0]["timestamp"] == "1970-01-01T00:00:01.500000+00:00"


def test_csv_keeps_ids_and_holds_no_formula(table, tmp_path):
    exporting.write(table, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["item_id"] for row in rows] == IDS
    titles = ["'=1+1", "'+SUM(A1)", "'@cmd", "' -2", 'a "b",\nc', "Crème", ""]
    assert [row["title"] for row in rows] == titles
    assert json.loads(rows[0]["items"]) == ["a", "b"]


@pytest.mark.parametrize(
    "column",
    ["user_id", "item_id", "item_a", "item_b", "similar_id", "query", "choice", "reviewer"],
)
def test_every_id_column_keeps_ids_and_disarms_formulas(tmp_path, column):
    ids, formulas = ["-x7Q", "-12", "+4.5", "@a_b", "-x7Q=="], ["-1+cmd|' /C x'!A0", "=A1", "@F(1)"]
    exporting.write(ds.dataset(pa.table({column: ids + formulas})), tmp_path / "t.csv")
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert lines[1:] == ids + [f"'{formula}" for formula in formulas]


def test_an_unknown_format_is_refused(table, tmp_path):
    with pytest.raises(InputError, match=r"\.parquet, \.csv or \.jsonl"):
        exporting.write(table, tmp_path / "t.xlsx")
