"""The judge's pool and data-parallel training, on real Ray."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from making import at, make_task, outputs_of, rows_of, stored
from safetensors.numpy import load_file
from toy import toy_split, training_task

from thaw_core import tables
from thaw_core.cards import Card
from thaw_core.errors import InputError
from thaw_core.schemas import PREFERENCES
from thaw_core.settings import Resources
from thaw_core.training.recipe import Recipe
from thaw_core.training.team import Team


@pytest.fixture
def pairs(tmp_path):
    rows = [
        {
            "key": batch,
            "batch": batch,
            "user_id": "u",
            "timestamp": at(1),
            "history": ["h"],
            "history_titles": ["Espresso Beans"],
            "candidates": ["a", "b"][::order],
            "candidate_titles": ["Coffee Grinder", "Dog Leash"][::order],
        }
        for batch, order in enumerate([1, 1, -1])
    ]
    return {"pairs": stored(tmp_path / "pairs", pa.Table.from_pylist(rows))}


def test_two_judge_actors_ask_only_for_the_batches_that_are_missing(
    engines, pairs, judge_folder, tmp_path
):
    params = {"judge": {"model": str(judge_folder), "asking": "choice"}}
    task = make_task(tmp_path, "judge", params, pairs, "preferences", resources=Resources(actors=2))
    earlier = pa.Table.from_pylist([{"key": 0, "item_a": "a", "probability": 0.125}], PREFERENCES)
    tables.Parts(task, "preferences", PREFERENCES).write(0, earlier)
    engines.run([task], tick=lambda: None)
    kept, forward, backward = rows_of(
        outputs_of(task)["preferences"], "key", "item_a", "probability"
    )
    assert kept == (0, "a", 0.125)
    assert (forward[:2], backward[:2]) == ((1, "a"), (2, "b"))
    assert forward[2] + backward[2] == pytest.approx(1, abs=1e-3)


def test_an_actors_complaint_about_a_setting_reaches_the_user(stage, pairs, judge_folder, tmp_path):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).symlink_to(judge_folder / name)
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    with pytest.raises(InputError, match=r"^\S+ is not a causal language model"):
        stage("judge", {"judge": {"model": str(tmp_path)}}, pairs, "preferences")


def test_two_training_workers_end_with_the_weights_of_one(engines, tmp_path):
    split, settings = toy_split(tmp_path / "split"), {"dropout": 0, "epochs": 1}
    alone = training_task(tmp_path / "one", split, "neumf-aug", **settings)
    shared = training_task(tmp_path / "two", split, "neumf-aug", **settings)
    Recipe(alone, Team()).train()
    engines.run([shared.model_copy(update={"resources": Resources(train_workers=2)})], lambda: None)
    one, two = (
        load_file(
            Path(
                task.outputs["model"],
                Card.read(outputs_of(task)["model"]).files,
                "weights.safetensors",
            )
        )
        for task in (alone, shared)
    )
    assert np.abs(one["product"] - 1).max() > 0.05
    for name, weights in one.items():
        np.testing.assert_allclose(two[name], weights, atol=1e-3, err_msg=name)
