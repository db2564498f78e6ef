"""`forget` where the published lists do not hold the user, so that no engine is needed."""

import json
import shutil

import pyarrow as pa
import pytest
from archives import ARCHIVES, unpacked
from deltalake import DeltaTable, write_deltalake
from scanning import files_naming

import thaw
from thaw.runtime.workspace import Workspace
from thaw.serving import release
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath

GONE = "zz-gone"


def add_row(path, mode="append", **row):
    schema = pa.schema(DeltaTable(path).schema().to_arrow())
    write_deltalake(path, pa.Table.from_pylist([row], schema), mode=mode)


@pytest.fixture
def out(tmp_path):
    """A backtest with published lists."""
    return unpacked(ARCHIVES[1], tmp_path) / "backtest"


def leave_traces(out):
    """Put the user wherever an earlier command could have left them."""
    workspace, root = Workspace.open(out), out / "tables"
    add_row(root / "recommendations", "overwrite", user_id=GONE, rank=1)
    release.publish(workspace, workspace.release.model_copy(update={"id": "later"}))
    commit = max((root / "recommendations/_delta_log").glob("*.json"))
    stats = json.dumps(json.dumps({"minValues": {"user_id": GONE}}))  # as Spark writes them
    commit.write_text(commit.read_text().replace('{"remove":{', f'{{"remove":{{"stats":{stats},'))
    release.publish(workspace, workspace.release.model_copy(update={"id": "latest"}))
    write_deltalake(root / "sweep/seed/1/queries", pa.table({"user_id": [GONE]}))
    write_deltalake(root / "serving/old/rejected", pa.table({"row": [f"{GONE},a,soon"]}))
    for name in (GONE, "other"):  # the first is then only in the log's statistics
        write_deltalake(root / "old/moments", pa.table({"user_id": [name]}), mode="overwrite")
    DeltaTable(root / "old/moments").vacuum(0, dry_run=False, enforce_retention_duration=False)
    write_deltalake(root / "runs/neumf-id/model", pa.table({"run": ["neumf-id"]}))
    plan = json.loads((out / "plan.json").read_text())
    plan["settings"]["ingest"]["real_ids"] = [GONE, "NULL"]
    (out / "plan.json").write_text(json.dumps(plan))
    loose = ["logs/spark.log", "scratch/a/b", "given/interactions-1.parquet", ".1.draft"]
    loose += [f"tables/runs/neumf-id/model/_{'0' * 24}/vocabulary.json"]
    loose += ["tables/rankings/part-killed.parquet", "tables/released/hidden-1/part-1.parquet"]
    for name in loose:
        (workspace.path / name).write(GONE)
    with pytest.raises(thaw.InputError, match=GONE):
        thaw.refresh(out.parent / f"{GONE}.csv", out=out)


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
