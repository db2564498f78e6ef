"""The two evaluations on Spark, on a few lists whose figures are plain to see."""

import pyarrow as pa
import pytest
from making import at, rows_of, stored

from thaw_core.data.schemas import RANKINGS, REPLAY_QUERIES, SHORTLISTS
from thaw_core.stages.specs.evaluating import EvaluateReplayTask, EvaluateTask

USERS = ("ann", "bob")


@pytest.fixture
def inputs(tmp_path):
    """Both users ask for the item `wanted`, which is cold."""
    catalog = {"item": [1, 0], "item_id": ["wanted", "other"], "is_cold": [True, False]}
    queries = [
        {"user_id": user, "timestamp": at(1), "item": 1, "sales": 0, "week": 0} for user in USERS
    ]
    return {
        "catalog": stored(tmp_path / "catalog", catalog),
        "queries": stored(tmp_path / "queries", pa.Table.from_pylist(queries, REPLAY_QUERIES)),
    }


def rankings(path, lists):
    rows = [
        {"run": run, "user_id": user, "timestamp": at(1), "items": items, "is_fallback": False}
        for run, items in lists.items()
        for user in USERS
    ]
    return stored(path, pa.Table.from_pylist(rows, RANKINGS))


def test_a_run_takes_its_frozen_lists_only_if_it_was_not_replayed(stage, inputs, tmp_path):
    runs = ("sasrec-id", "neumf-id", "trending")
    inputs["lists"] = rankings(tmp_path / "lists", {"sasrec-id": ["wanted"], "trending": []})
    inputs["rankings"] = rankings(tmp_path / "frozen", dict.fromkeys(runs, ("other", "wanted")))
    outputs = stage(EvaluateReplayTask, {"runs": runs, "seed": 0}, inputs)
    assert rows_of(outputs["replay_rankings"], "run", "items") == [
        *[("neumf-id", ["other", "wanted"])] * 2,
        *[("sasrec-id", ["wanted"])] * 2,
        *[("trending", [])] * 2,
    ]
    assert set(
        rows_of(outputs["replay_metrics"], "run", "queries", "recall", "cold_slot_share")
    ) == {
        ("neumf-id", 2, 1, 0.5),
        ("sasrec-id", 2, 1, 1),
        ("trending", 2, 0, None),
    }


def test_a_split_with_no_query_gives_empty_figures(stage, inputs, tmp_path):
    inputs["queries"] = stored(tmp_path / "none", REPLAY_QUERIES.empty_table())
    inputs["shortlists"] = {"default": stored(tmp_path / "shortlists", SHORTLISTS.empty_table())}
    inputs["baseline_lists"] = rankings(tmp_path / "baselines", {"trending": ["other"]})
    params = {"runs": ("default", "trending"), "exposure": {}, "seed": 0}
    outputs = stage(EvaluateTask, params, inputs)
    assert {name: rows_of(table, "run") for name, table in outputs.items()} == {
        **{name: [] for name in ("metrics", "comparisons", "curves")},
        "exposure": [("default",)],
        "rankings": [("trending",)] * 2,
    }
