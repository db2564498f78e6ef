import gzip

import pytest

from thaw_core.errors import InputError
from thaw_core.settings import Columns
from thaw_core.sources import describe, match_columns


def described(tmp_path, name, content, **columns):
    (tmp_path / name).write_bytes(content)
    return describe("interactions", tmp_path / name, Columns(**columns))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("log.csv", b"", "is empty"),
        ("log.csv.gz", gzip.compress(b"\n"), "is empty"),
        ("log.csv.gz", b"not gzip at all", "cannot be read"),
        ("log.csv", "user_id,item_id,timestamp".encode("utf-16"), "save it as UTF-8"),
        ("log.csv", b"user_id,timestamp\nu,1", "no item_id column .*ingest.columns.item_id"),
        ("log.csv", b"user_id,UserId ,user_id,item,time\n1", "3 columns for user_id"),
        ("log.json", b'[{"user_id": 1}]', "one object on each line"),
        ("log.parquet", b"user_id", "cannot be read"),
        ("_log.csv", b"user_id,item_id,timestamp\nu,i,1", "rename it"),
        ("10:30.csv", b"user_id,item_id,timestamp\nu,i,1", "rename it"),
        ("log.xlsx", b"PK", "format .* is unknown"),
    ],
)
def test_a_file_that_cannot_work_is_refused_in_one_line(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        described(tmp_path, name, content)
    assert "\n" not in str(refusal.value)


def test_usual_names_match_in_any_case_and_a_setting_names_the_others(tmp_path):
    header = ["When", "MovieId", "USER ID"]
    source = described(
        tmp_path, "log.csv", ("\ufeff" + ";".join(header) + "\n1;2;3").encode(), timestamp="when"
    )
    assert source.delimiter == ";"
    positions = match_columns(source, header, Columns(timestamp="when"))
    assert positions == {"user_id": 2, "item_id": 1, "timestamp": 0}


def test_a_changed_file_is_another_source(tmp_path):
    header = b"user_id,item_id,timestamp\nu,i,0\n"
    assert described(tmp_path, "a.csv", header) != described(tmp_path, "a.csv", header + b"u,i,1")
