import gzip

import pytest

from thaw_core.columns import NEEDED, match_columns
from thaw_core.errors import InputError
from thaw_core.layouts import LINE_BYTES
from thaw_core.settings import Columns, Ingest
from thaw_core.sources import describe

CLEAN = b"user_id,item_id,timestamp\nu,i,1\n"


def described(tmp_path, name, content, **settings):
    (tmp_path / name).write_bytes(content)
    return describe("interactions", tmp_path / name, Ingest(**settings))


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
        ("log.csv", b"u,i,5\nv,j,4", "ingest.log_header"),
        pytest.param("log.jsonl", b"{" * (LINE_BYTES + 9), "more than 8 MB", id="long"),
    ],
)
def test_a_file_that_cannot_work_is_refused_in_one_line(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        described(tmp_path, name, content)
    assert "\n" not in str(refusal.value)


def test_usual_names_match_in_any_case_and_a_setting_names_the_others():
    header = ["When", "MovieId", "USER ID:token", "type"]
    columns = Columns(timestamp="when", event_type="")
    positions = match_columns("interactions", "log", header, columns, NEEDED["interactions"])
    assert positions == {"user_id": 2, "item_id": 1, "timestamp": 0}


def test_a_header_is_found_below_a_title(tmp_path):
    above = "\ufeffOrders, all shops, by time\r\n;;\r\n\r\n".encode()
    (group,) = described(tmp_path, "a.csv", above + CLEAN.replace(b",", b";")).groups
    assert (group.layout.skipped, group.layout.delimiter) == (len(above), ";")


def test_a_log_with_no_header_is_a_guess_unless_a_setting_names_its_columns(tmp_path):
    row, names = b"a,b,5.0,1393545600\n", ("item_id", "user_id", "rating", "timestamp")
    assert described(tmp_path, "a.csv", row).groups[0].layout.is_guessed
    layout = described(tmp_path, "a.csv", row, log_header=names).groups[0].layout
    assert (layout.header, layout.has_header, layout.is_guessed) == (names, False, False)


@pytest.mark.parametrize("given", ["{}", "{}/**/*.csv", "file://{}", "file://{}/**/*.csv"])
def test_files_of_a_folder_or_a_glob_are_grouped_by_their_layout(tmp_path, given):
    (tmp_path / "day=2").mkdir()
    contents = {"a.csv": CLEAN, "day=2/b.csv": CLEAN, "c.csv": b"item,user,time\ni,u,1"}
    for name, content in (contents | {"empty.csv": b"", "_SUCCESS": b"", ".a.csv": b"x"}).items():
        (tmp_path / name).write_bytes(content)
    groups = describe("interactions", given.format(tmp_path), Ingest()).groups
    assert [[file.rpartition("/")[2] for file in group.files] for group in groups] == [
        ["a.csv", "b.csv"],
        ["c.csv"],
    ]


@pytest.mark.parametrize("url", ["file://me:secret@/log.csv", "file:///log.csv?token=secret"])
def test_a_url_with_a_secret_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="no password") as refusal:
        describe("interactions", url, Ingest())
    assert "secret" not in str(refusal.value)


def test_a_changed_file_is_another_source(tmp_path):
    header = b"user_id,item_id,timestamp\nu,i,0\n"
    assert described(tmp_path, "a.csv", header) != described(tmp_path, "a.csv", header + b"u,i,1")
