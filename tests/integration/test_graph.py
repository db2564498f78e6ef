"""Which steps a change reruns, and which tables count as stale."""

import json
import shutil
from contextlib import nullcontext
from functools import partial

import pytest
from deltalake import DeltaTable
from folders import age, maintain
from graphs import Stamping, walk

import thaw
from thaw.pipelines.backtest import audit_plan
from thaw.runtime import scheduling
from thaw.runtime.workspace import Workspace

__all__ = ["walk"]
AFTER_TRAINING = {"encode", "rank", "ranker", "replay", "evaluate", "report"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("graph")


@pytest.fixture
def files(shared):
    """At the same paths in every test, so that a finished folder can be copied."""
    (shared / "log.csv").write_text("user_id,item_id,timestamp\nu,a,1\n")
    (shared / "items.csv").write_text("item_id,title\na,A\n")
    return {"interactions": shared / "log.csv", "items": shared / "items.csv"}


@pytest.fixture
def walked(walk, shared, tmp_path):
    """The test starts from a finished backtest."""
    if (shared / "out").exists():
        shutil.copytree(shared / "out", tmp_path / "out")
    else:
        walk()
        shutil.copytree(tmp_path / "out", shared / "out")


def stages(labels):
    return {label.split()[0] for label in labels}


def test_the_same_command_again_runs_nothing_even_from_a_moved_folder(walk, tmp_path):
    assert len(walk()) == 37
    assert walk() == []
    shutil.move(tmp_path / "out", tmp_path / "moved")
    assert set(thaw.status(tmp_path / "moved")["state"]) == {"done"}


@pytest.mark.parametrize(
    ("change", "reruns"),
    [
        ({"train.learning_rate": 0.1}, {"audit", "judge", "train"} | AFTER_TRAINING),
        ({"judge.revision": "other"}, {"audit", "judge", "train"} | AFTER_TRAINING),
        ({"embed.model": "other"}, {"embed", "audit", "judge", "train"} | AFTER_TRAINING),
        ({"exposure.share": 0.3}, {"replay", "evaluate", "report"}),
        ({"replay.every": "1w"}, {"statistics", "ranker", "replay", "evaluate", "report"}),
        ({"serving.k": 20}, {"replay", "evaluate", "report"}),
        ({"runs": ["popular", "default"]}, AFTER_TRAINING),
        ({"resources.partitions": 7, "resources.server_requests": 2}, set()),
    ],
)
def test_a_change_reruns_just_what_depends_on_it(walk, walked, change, reruns):
    assert stages(walk(change)) == reruns


def test_a_setting_of_one_run_leaves_the_others_be(walk, walked):
    trained = [label for label in walk({"train.max_shift": 0.1}) if label.startswith("train")]
    assert trained == [
        "train validation default-no-llm",
        "train validation default",
        "train default",
    ]


def test_a_changed_input_file_is_shown_as_stale_and_reruns_everything(walk, files, tmp_path):
    everything = walk()
    files["interactions"].write_text("user_id,item_id,timestamp\nu,a,1\nu,b,2\n")
    assert set(thaw.status(tmp_path / "out")["state"]) == {"stale"}
    assert walk() == everything


def test_a_deleted_table_or_report_is_made_again(walk, walked, tmp_path):
    (tmp_path / "out/report.html").unlink()
    assert walk() == ["report"]
    shutil.rmtree(tmp_path / "out/tables/runs/default/shortlists")
    assert walk() == ["rank default", "evaluate", "evaluate replay", "report"]


def test_until_stops_there_and_the_next_command_goes_on(walk):
    assert walk(until="split") == ["ingest", "split", "split validation"]
    assert [label for label in walk(until="validate") if "validation" not in label] == ["embed"]
    assert not [label for label in walk() if "validation" in label]
    with pytest.raises(thaw.InputError, match="did you mean 'judge'"):
        walk(until="juge")


def test_a_stale_result_is_not_served(walk, walked, tmp_path):
    walk({"train.epochs": 3}, until="judge")
    assert not (tmp_path / "out/report.html").exists()
    with pytest.raises(thaw.InputError, match="from earlier settings"):
        thaw.export(tmp_path / "out", "metrics", tmp_path / "metrics.csv")
    assert thaw.export(tmp_path / "out", "preferences", tmp_path / "p.csv").read_text() == "n\n1\n"


def test_a_sweep_shares_every_step_that_its_setting_does_not_reach(walk, walked):
    assert (
        stages(walk({"sweep.train.seed": [0, 1]})) == {"audit", "judge", "train"} | AFTER_TRAINING
    )
    ran = walk({"sweep.judge.model": ["maker/big"]})
    assert stages(ran) == {"audit", "judge", "train"} | AFTER_TRAINING
    assert not [label for label in ran if "sasrec-id" in label]


def test_an_audit_shares_a_backtests_folder_and_leaves_its_results_be(walk, walked, tmp_path):
    assert walk({"judge.model": "other"}, planning=audit_plan) == ["sample auditing", "audit"]
    assert len(thaw.Results(tmp_path / "out").metrics) == 1
    assert walk() == []


def test_a_folder_that_thaw_did_not_make_is_left_alone(files, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    before = sorted(tmp_path.iterdir())
    with pytest.raises(thaw.InputError, match="did not make"):
        thaw.backtest(**files, out=tmp_path)
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize("name", ["run[1]", "run#2", "a%20b", "10:30"])
def test_a_folder_name_that_delta_would_misread_is_refused(files, tmp_path, name):
    with pytest.raises(thaw.InputError, match="choose a folder without it"):
        thaw.backtest(**files, out=tmp_path / name)
    assert not (tmp_path / name).exists()


def test_a_second_command_on_a_folder_is_refused(files, tmp_path):
    workspace = Workspace.create(tmp_path / "out")
    with workspace.locked():
        assert workspace.is_busy
        with pytest.raises(thaw.InputError, match="Another thaw command"):
            thaw.backtest(**files, out=tmp_path / "out")
    assert not workspace.is_busy


def test_a_folder_from_a_later_thaw_is_refused(tmp_path):
    (tmp_path / "thaw.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(thaw.InputError, match="format 99"):
        thaw.status(tmp_path)


def test_export_will_not_overwrite_the_users_input(walk, files, tmp_path):
    walk(until="ingest")
    with pytest.raises(thaw.InputError, match="input"):
        thaw.export(tmp_path / "out", "items", files["items"])
    assert files["items"].read_text() == "item_id,title\na,A\n"


def test_deltas_own_upkeep_makes_nothing_stale_but_a_change_of_rows_does(walk, tmp_path):
    walk = partial(walk, {"runs": ["popular"]})
    walk()
    age(tmp_path / "out", days=45)
    maintain(tmp_path / "out")
    assert not (tmp_path / "out/tables/metrics/_delta_log" / f"{0:020}.json").exists()
    assert len(thaw.Results(tmp_path / "out").metrics) == 1
    assert walk() == []
    DeltaTable(tmp_path / "out/tables/metrics").delete()
    assert walk() == ["evaluate", "evaluate replay", "report"]


def test_a_step_never_runs_without_one_of_its_inputs(walk, walked, tmp_path):
    workspace = Workspace.open(tmp_path / "out")
    plan = workspace.plan("backtest")
    shutil.rmtree(workspace.table("preferences"))
    with pytest.raises(thaw.StageError, match="needs the table preferences"):
        workspace.task(plan.writers["runs/default/model"], plan.settings.resources)


def test_a_scheduler_submits_the_audit_before_any_training(walk, tmp_path, monkeypatch):
    walk(until="sample")
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.setattr(scheduling, "SubmittedExecutor", lambda at, *_: nullcontext(Stamping(at)))
    ran = thaw.stage(tmp_path / "out", "audit").ran
    assert ran == ("train validation default-no-llm", "audit validation")


def test_a_scheduler_need_not_submit_the_stages_of_the_replay(walk, tmp_path, monkeypatch):
    walk(until="encode")
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "1")
    monkeypatch.setattr(scheduling, "SubmittedExecutor", lambda at, *_: nullcontext(Stamping(at)))
    with pytest.raises(thaw.InputError, match="needs the stage rank:"):
        thaw.stage(tmp_path / "out", "evaluate")
    thaw.stage(tmp_path / "out", "rank")
    ran = thaw.stage(tmp_path / "out", "evaluate").ran
    assert stages(ran) == {"statistics", "ranker", "replay", "evaluate"}
    assert walk() == ["report"]
