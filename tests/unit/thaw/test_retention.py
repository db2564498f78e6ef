from pathlib import Path

import pytest
from archives import ARCHIVES, unpacked
from deltalake import DeltaTable
from folders import age, maintain

from thaw.runtime import session
from thaw.runtime.workspace import Workspace
from thaw.serving import release, retention
from thaw_core.data.hashing import seed_of
from thaw_core.io import tables
from thaw_core.io.tables import Snapshot


@pytest.fixture
def workspace(tmp_path):
    with session.lock_session(
        Workspace.open(unpacked(ARCHIVES[0], tmp_path) / "served"), True
    ) as work:
        yield work.workspace


def clean(workspace):
    retention.clean(workspace, workspace.plan("refresh"), None)


def test_replaced_lists_stay_for_a_week_however_old_they_were(workspace, tmp_path):
    path = workspace.table("recommendations")
    age(tmp_path, days=45)
    old = Snapshot(path=path, version=DeltaTable(path).version())
    release.publish(workspace, workspace.release.model_copy(update={"id": "next"}))
    clean(workspace)
    assert tables.read(old) == tables.read(tables.latest(path))
    age(tmp_path, days=8)
    clean(workspace)
    found = {file.name for file in Path(path).glob("*.parquet")}
    assert found == set(tables.file_names(tables.latest(path)))


def test_logs_and_abandoned_work_do_not_pile_up(workspace):
    (workspace.logs / "spark.log").write("x" * retention.LOG_BYTES + "the end")
    (workspace.scratch / f"train-{'0' * 24}/checkpoint").write("")
    plan = workspace.plan("refresh")
    resumed = workspace.scratch_of(plan.steps[-1], workspace.input_heads(plan.steps[-1])) / "part"
    resumed.write("")
    clean(workspace)
    log = (workspace.logs / "spark.log").read()
    assert (len(log), log[-7:]) == (retention.LOG_BYTES // 2, b"the end")
    assert resumed.exists()
    assert len(workspace.scratch.entries()) == 1


def test_a_release_that_died_after_its_first_commit_outlives_deltas_log(workspace, tmp_path):
    commit, before = tables.Copy.commit, workspace.release

    def commit_and_die(*arguments):
        commit(*arguments)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tables.Copy, "commit", commit_and_die)
        release.publish(workspace, before.model_copy(update={"id": "next"}))
    age(tmp_path, days=45)
    maintain(tmp_path / "served/tables/recommendations")
    assert (workspace.release.id, workspace.release_behind("fallback")) == ("next", before)
    release.finish_interrupted(workspace)
    assert workspace.release_behind("fallback").id == "next"


def test_a_later_release_wins_whatever_its_number(workspace):
    for name in "abcdef":
        release.publish(workspace, workspace.release.model_copy(update={"id": name}))
        DeltaTable(workspace.table("recommendations")).create_checkpoint()
        assert tables.release_number(workspace.table("recommendations")) == seed_of(name)
