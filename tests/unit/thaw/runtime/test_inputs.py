"""What the Python API takes for a log or a catalog."""

import pandas as pd
import pyarrow as pa
import pytest
from making import at
from shop_files import HEADER, read, write

import thaw
from thaw.config import settings_from
from thaw.runtime import inputs
from thaw_core.errors import InputError

PLANNED = {"profile": "cpu", "runs": ["popular"]}
LOG = {
    "user_id": ["17", "x"],
    "item_id": ["a", "b"],
    "timestamp": [at(1), at(2)],
    "title": ["A", "B"],
}


def described(log, out):
    return inputs.describe(log, None, settings_from(PLANNED), out)["interactions"]


@pytest.mark.parametrize(
    "frame",
    [
        pa.table(LOG),
        pd.DataFrame(LOG | {"user_id": [17.0, "x"], "other": [object(), {1}]}),
        pd.DataFrame(LOG)
        .astype({"item_id": "category", "user_id": "string"})
        .set_index("timestamp"),
    ],
)
def test_a_table_in_memory_is_read_as_a_file_is(frame, tmp_path):
    source = described(frame, tmp_path)
    assert read(source.path, *LOG) == list(zip(*LOG.values(), strict=True))
    assert described(frame, tmp_path) == source


def test_only_the_tables_that_a_plan_reads_are_kept(tmp_path):
    for user in "abc":
        log = pd.DataFrame(LOG).assign(user_id=user)
        thaw.backtest(log, out=tmp_path, until="plan", settings=PLANNED, quiet=True)
    assert sorted(read(tmp_path / "given", "user_id")) == ["b", "b", "c", "c"]
    assert thaw.api.changed_sources(tmp_path) == []


def test_a_list_of_paths_is_one_log(tmp_path):
    header = HEADER.replace("\n", ",title\n")
    paths = [write(tmp_path / f"{user}/log.csv", f"{header}{user},a,1,A") for user in "uv"]
    assert read([*paths, str(paths[0])], "user_id") == ["u", "v"]
    source = described(paths, tmp_path / "out")
    assert not inputs.has_changed(source)
    write(paths[1], f"{header}w,a,1,A")
    assert inputs.has_changed(source)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ([], "list of interactions files is empty"),
        ([{"user_id": 1}], "cannot be this list"),
        (pd.DataFrame({"buyer": [1]}), "table of interactions has no user_id, item_id, timestamp"),
    ],
)
def test_what_is_no_log_is_refused_before_anything_is_written(log, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        thaw.backtest(log, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "setting",
    [
        {"ingest.time_zone": "../x"},
        {"ingest.time_zone": "Europe"},
        {"ingest.log_header": []},
        {"ingest.guest_ids": 0},
        {"events.min_rating": 1e300},
    ],
)
def test_an_absurd_setting_is_refused(setting):
    with pytest.raises(InputError, match=f"The setting {next(iter(setting))} cannot be"):
        settings_from(PLANNED | setting)
