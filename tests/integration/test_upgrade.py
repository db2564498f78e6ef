"""The nightly job goes on in folders that released versions wrote."""

import pandas as pd
import pytest
from archives import ARCHIVES, unpacked
from folders import age, assert_readers_agree, released

import thaw


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
@pytest.mark.parametrize(("name", "files"), [("backtest", "log"), ("served", "log night")])
def test_a_released_folder_takes_a_refresh_after_a_pause(verb, archive, name, files, tmp_path):
    """`served` is as a refused refresh left it, which eight days later was stuck for good."""
    out = unpacked(archive, tmp_path) / name
    before = assert_readers_agree(out)
    age(out, days=8)
    verb("refresh", tmp_path / "refused.csv", tmp_path / "items.csv", out)
    assert not assert_readers_agree(out).equals(before)
    given = pd.concat(pd.read_csv(tmp_path / f"{file}.csv") for file in [*files.split(), "refused"])
    assert len(released(out, "interactions")) == len(given.drop_duplicates())
    assert "typical_new_share" in thaw.Results(out).table("published")
