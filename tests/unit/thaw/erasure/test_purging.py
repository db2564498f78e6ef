"""`forget` where the published lists do not hold the user, so that no engine is needed."""

import shutil

import pytest
from archives import ARCHIVES, unpacked
from scanning import GONE, files_naming, leave_traces

import thaw
from thaw.runtime.workspace import Workspace
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath


@pytest.fixture
def out(tmp_path):
    """A backtest with published lists."""
    return unpacked(ARCHIVES[1], tmp_path) / "backtest"


def test_no_trace_is_left_and_the_figures_and_lists_stay(out, java):
    results = thaw.Results(out)
    kept = {name: results.table(name) for name in ("metrics", "recommendations", "queries")}
    leave_traces(out)
    (out / "mine.csv").write_text("a")
    erasure = thaw.forget(out, [GONE, "nobody"])
    assert vars(erasure) == {
        "found": (GONE,),
        "not_found": ("nobody",),
        "other_files": ("mine.csv",),
    }
    assert files_naming(out, GONE) == []
    assert all(results.table(name).equals(rows) for name, rows in kept.items())
    assert Workspace.open(out).release.id == "latest"
    assert Workspace.open(out).plan("backtest").settings.ingest.real_ids == ("NULL",)
    assert set(thaw.status(out).state) == {"done"}
    report = results.report.read_text()
    assert "Recall" in report and "Read and dropped" in report and "Latest history" not in report


def test_an_unknown_id_costs_a_backtest_nothing(out):
    before = {name: (out / name).read_bytes() for name in ("plan.json", "report.html")}
    rankings = thaw.Results(out).table("rankings")
    assert thaw.forget(out, ["nobody"]).found == ()
    assert {name: (out / name).read_bytes() for name in before} == before
    assert thaw.Results(out).table("rankings").equals(rankings)


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_a_purge_that_is_cut_short_still_serves_and_can_be_repeated(out, java, tmp_path, share):
    leave_traces(out)
    lists, remove, removed, limit = thaw.Results(out).table("fallback"), StoredPath.remove, [], 0

    def remove_or_die(path):
        removed.append(path)
        if 0 < limit < len(removed):
            raise KeyboardInterrupt
        remove(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StoredPath, "remove", remove_or_die)
        thaw.forget(shutil.copytree(out, tmp_path / "whole"), [GONE])
        limit, removed = round(share * len(removed)), []
        with pytest.raises(KeyboardInterrupt):
            thaw.forget(out, [GONE])
    assert thaw.Results(out).table("fallback").equals(lists)
    assert tables.read(tables.latest(f"{out}/tables/recommendations")).num_rows
    assert thaw.health(out)["last_failure"]["command"] == "forget"
    thaw.forget(out, [GONE])
    assert files_naming(out, GONE) == []


def test_all_users_at_once_are_refused(out):
    with pytest.raises(thaw.InputError, match="nothing could be served"):
        thaw.forget(out, thaw.Results(out).table("interactions"))


def test_the_file_of_ids_may_not_lie_in_the_folder(out):
    (out / "ids.txt").write_text(GONE)
    with pytest.raises(thaw.InputError, match="move it out"):
        thaw.forget(out, out / "ids.txt")
