"""Whole folders as released versions wrote them. See write_folders.py for what they hold."""

import json

import pytest
from archives import ARCHIVES, unpacked
from deltalake import DeltaTable
from folders import age, assert_readers_agree, maintain

import thaw
from thaw.runtime import session
from thaw.runtime.workspace import Workspace
from thaw_core.format import FORMAT

pytestmark = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)


def assert_as_released(root, name):
    expected = json.loads((root / "expected.json").read_text())[name]
    for table, lines in expected["tables"].items():
        exported = thaw.export(root / name, table, root / "table.jsonl")
        assert sorted(exported.read_text().splitlines()) == sorted(lines)
    model = thaw.load(root / name)
    for history, rows in expected["lists"]:
        found = [{key: vars(each)[key] for key in rows[0]} for each in model.recommend(history)]
        assert found == [row | {"score": pytest.approx(row["score"], abs=1e-4)} for row in rows]


@pytest.mark.parametrize("name", ["backtest", "served"])
def test_a_folder_exports_and_loads_the_same_before_and_after_its_migration(
    archive, name, tmp_path
):
    root = unpacked(archive, tmp_path)
    assert_as_released(root, name)
    states = thaw.status(root / name).state.tolist()
    assert name == "served" or set(states) == {"done"}
    with session.lock_session(Workspace.open(root / name), quiet=True):
        assert Workspace.open(root / name).format == FORMAT
    age(root / name, days=45)
    maintain(root / name)
    assert_as_released(root, name)
    assert thaw.status(root / name).state.tolist() == states


def test_a_migration_mends_lists_that_a_killed_command_left_unreleased(archive, tmp_path):
    served = unpacked(archive, tmp_path) / "served"
    if Workspace.open(served).format > 1:
        pytest.skip("only format 1 could be left so")
    DeltaTable(served / "tables/recommendations").delete("rank > 1")
    with session.lock_session(Workspace.open(served), quiet=True):
        assert_readers_agree(served)
    assert_as_released(tmp_path, "served")
