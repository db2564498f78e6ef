import gzip
import os
import shlex

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from thaw_core.errors import InputError
from thaw_core.io.readers import checksums
from thaw_core.io.readers.columns import NEEDED, match_columns
from thaw_core.io.readers.lines import LINE_LENGTH
from thaw_core.io.sources import Source, describe
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Columns, Ingest

CLEAN = b"user_id,item_id,timestamp\nu,i,1\n"


def described(tmp_path, name, content, **settings):
    (tmp_path / name).write_bytes(content)
    return describe("interactions", tmp_path / name, Ingest(**settings))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("log.csv", b"", "is empty"),
        ("log.csv.gz", gzip.compress(b"\n", mtime=0), "is empty"),
        ("log.csv.gz", b"not gzip at all", "cannot be read"),
        ("log.csv", "user_id,item_id,timestamp".encode("utf-16"), "save it as UTF-8"),
        ("log.csv", b"user_id,timestamp\nu,1", "no item_id column .*ingest.columns.item_id"),
        ("log.csv", b"user_id,UserId ,user_id,item,time\n1", "3 columns for user_id"),
        ("log.json", b'[{"user_id": 1}]', "one object on each line"),
        ("log.parquet", b"user_id", "cannot be read"),
        ("log.xlsx", b"PK", "a workbook: save it as CSV"),
        ("log.csv.zip", b"PK", "an archive: unpack it"),
        ("log.csv", b"PK\x03\x04", "a workbook or an archive, whatever its name"),
        ("000001", CLEAN, "format .* is unknown"),
        ("log.jsonl", b'{"user_id": "u", "timestamp": 1}', "no item_id column"),
        ("log.jsonl", b"{'user_id'", "no readable row"),
        ("log.csv", b"u,i,5\nv,j,4", "ingest.log_header"),
        pytest.param("log.jsonl", b"{" * (LINE_LENGTH + 9), "more than 8 MB", id="long"),
    ],
)
def test_a_file_that_cannot_work_is_refused_in_one_line(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        described(tmp_path, name, content)
    assert "\n" not in str(refusal.value)


def test_usual_names_match_in_any_case_and_a_setting_names_the_others():
    header = ["When", "MovieId", "USER ID:token", "type"]
    columns = Columns(timestamp="when", event_type="")
    found = match_columns("interactions", "log", header, columns, NEEDED["interactions"])
    assert found == {"user_id": "USER ID:token", "item_id": "MovieId", "timestamp": "When"}


def test_a_header_is_found_below_a_title(tmp_path):
    above = "\ufeffOrders, all shops, by time\r\n;;\r\n\r\n".encode()
    (group,) = described(tmp_path, "a.csv", above + CLEAN.replace(b",", b";")).groups
    assert (group.layout.skipped, group.layout.delimiter) == (len(above), ";")


def test_a_log_with_no_header_is_a_guess_unless_a_setting_names_its_columns(tmp_path):
    row, names = b"a,b,5.0,1393545600\n", ("item_id", "user_id", "rating", "timestamp")
    assert described(tmp_path, "a.csv", row).groups[0].layout.is_guessed
    layout = described(tmp_path, "a.csv", row, log_header=names).groups[0].layout
    assert (layout.header, layout.header_line, layout.is_guessed) == (names, 0, False)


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


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Ref,Shopper No,Article Nr,Sold when", ["Shopper No", "Article Nr", "Sold when"]),
        ("user,sku,user,sku,date", ["user", "sku", "date"]),
    ],
)
def test_all_columns_are_asked_for_at_once_with_a_line_that_works(tmp_path, header, expected):
    content = f"{header}\nx\n".encode()
    with pytest.raises(InputError) as refusal:
        described(tmp_path, "a.csv", content)
    line = str(refusal.value).partition("as in ")[2].partition(" (if")[0]
    columns = dict(
        word.removeprefix("ingest.columns.").split("=") for word in shlex.split(line)[1::2]
    )
    source = described(tmp_path, "a.csv", content, columns=columns)
    layout = source.groups[0].layout
    found = source.match(Ingest(columns=columns), layout, "a.csv", layout.header)
    assert list(found.values()) == expected


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_source_changes_with_its_content_and_not_with_its_times(tmp_path, monkeypatch, is_cached):
    monkeypatch.setattr(checksums, "CACHED_FROM_BYTES", 0)
    monkeypatch.setattr(checksums, "MIN_AGE_SECONDS", -1)
    path, cache = tmp_path / "a.csv", tmp_path / "cache" if is_cached else None
    path.write_bytes(CLEAN)
    os.utime(path, (5, 5))
    first = describe("interactions", path, Ingest(), cache=cache)
    if is_cached:
        with monkeypatch.context() as patch:
            patch.delattr(checksums, "_hash")
            assert not first.has_changed(cache)
    os.utime(path, (9, 9))
    assert describe("interactions", path, Ingest(), cache=cache) == first
    path.write_bytes(CLEAN.replace(b"1", b"2"))
    os.utime(path, (5, 5))
    assert first.has_changed(cache)
    assert describe("interactions", path, Ingest(), cache=cache) != first


def test_a_source_that_thaw_0_3_recorded_changes_only_with_its_file(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(CLEAN)
    old = Source(
        kind="interactions", path=str(path), state=checksums.file_stats(StoredPath(str(path)))
    )
    assert not old.has_changed()
    path.write_bytes(CLEAN * 2)
    assert old.has_changed()


def test_upkeep_of_a_delta_table_is_no_change(tmp_path):
    rows = pa.table({"user": ["u"], "item": ["i"], "time": [1]})
    for _ in range(2):
        write_deltalake(tmp_path, rows, mode="append")
    first = describe("interactions", tmp_path, Ingest())
    DeltaTable(tmp_path).optimize.compact()
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert describe("interactions", tmp_path, Ingest()) == first
    write_deltalake(tmp_path, rows, mode="append")
    assert first.has_changed()
