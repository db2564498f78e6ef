"""tests/support/stage_versions.py, on a plan of three small steps: ingest, split and train."""

from uuid import uuid4

import pyarrow as pa
import pytest
from making import at
from stage_versions import RECORD_VARIABLE, assert_stage_versions

from thaw.runtime.plan import Plan, Step
from thaw.runtime.workspace import Workspace, _fingerprint
from thaw_core.io import tables
from thaw_core.settings import Settings

ROWS = {
    "user_id": ["u", "v", "w"],
    "timestamp": [at(1), at(2), at(3)],
    "items": [[1, 2], [3], []],
    "score": [-1.0, 1.0, None],
    "vector": [[0.5, 0.25], [1.0, 2.0], [3.0, float("nan")]],
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Write a finished folder, with these columns changed by stage, and compare it."""

    def run(record=False, versions=None, options=None, **changes):
        workspace, steps = Workspace.create(tmp_path / uuid4().hex), []
        for stage in ("ingest", "split", "train"):
            step = Step(
                stage=stage,
                kind=f"{stage.title()}Task",
                version=(versions or {}).get(stage, 1),
                folder="",
                params={},
                inputs=steps[-1].outputs if steps else {},
                outputs={"rows": stage},
            )
            stamp = tables.stamp(stage, _fingerprint(step, workspace.input_heads(step)))
            tables.write(workspace.table(stage), pa.table(ROWS | changes.get(stage, {})), stamp)
            steps.append(step)
        workspace.adopt(Plan(settings=Settings(), sources={}, steps=steps))
        monkeypatch.setenv(RECORD_VARIABLE, str(int(record)))
        assert_stage_versions(workspace.path.text, tmp_path / "outputs.json", **(options or {}))

    return run


def test_row_order_rounding_and_trained_values_do_not_count(check):
    with pytest.raises(AssertionError, match=f"lacks the step ingest(?s:.*){RECORD_VARIABLE}=1"):
        check()
    check(record=True)
    check(
        ingest={name: values[::-1] for name, values in ROWS.items()},
        split={"score": [-1.0, 1.000001, None]},
        train={"score": [5.0, 6.0, 7.0], "items": [[9], [8], [7]]},
    )


def test_each_kind_of_change_is_named(check):
    check(record=True)
    for stage, change, message in [
        ("split", {"items": [[2, 1], [3], []]}, "items: values"),
        ("split", {"timestamp": [at(1), at(2), at(3.000001)]}, "timestamp: values"),
        ("split", {"user_id": ["v", "u", "w"]}, "pairing of values"),
        ("split", {"score": [-1.01, 1.01, None]}, "score: rms"),
        ("split", {"vector": [[0.5, 0.25], [1.0, 2.0], [3.0, 0.0]]}, "vector: finite values"),
        ("train", {"score": [1, 2, 3]}, "score: type"),
        ("train", {"user_id": ["u", "v", "x"]}, "user_id: values"),
        ("train", {name: values[:2] for name, values in ROWS.items()}, "rows was 3"),
    ]:
        with pytest.raises(AssertionError, match=f"version 1, step {stage}: table rows, {message}"):
            check(**{stage: change})


def test_a_change_is_recorded_only_with_a_new_version_of_the_first_stage_that_changed(check):
    check(record=True)
    changes = {stage: {"items": [[1], [3], []]} for stage in ("ingest", "split")}
    with pytest.raises(AssertionError, match="its version has not") as refusal:
        check(record=True, **changes)
    assert "SplitTask" not in str(refusal.value)
    with pytest.raises(AssertionError, match="IngestTask is at version 2, not 1"):
        check(versions={"ingest": 2}, **changes)
    check(record=True, versions={"ingest": 2}, **changes)
    check(versions={"ingest": 2}, **changes)


def test_a_trained_mean_can_be_bounded_and_a_column_ignored(check):
    options = {"tolerances": {"score": 0.1}, "ignore": ["rows.items"]}
    check(record=True, options=options)
    check(options=options, split={"items": [[], [], []]}, train={"score": [-1.0, 1.1, None]})
    with pytest.raises(AssertionError, match="step train: table rows, score: mean"):
        check(options=options, train={"score": [-1.0, 1.3, None]})
