"""Data-parallel training, on real Ray."""

from pathlib import Path

import numpy as np
from making import outputs_of
from safetensors.numpy import load_file
from toy import toy_split, training_task

from thaw_core.cards import Card
from thaw_core.settings import Resources
from thaw_core.training.recipe import Recipe
from thaw_core.training.segments import SEGMENT_EVENTS
from thaw_core.training.team import Team


def test_two_workers_that_stream_through_ray_data_end_with_the_weights_of_one(engines, tmp_path):
    split, settings = toy_split(tmp_path / "split"), {"dropout": 0, "epochs": 1}
    alone, shared = (training_task(tmp_path / n, split, "neumf-aug", **settings) for n in "ab")
    for task in (alone, shared):  # as if sequences were so long that they took many segments
        task.params["max_history"] = SEGMENT_EVENTS // 6
    assert Recipe(alone, Team()).objective.segments.count == 27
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
        np.testing.assert_allclose(two[name], weights, atol=1e-4, err_msg=name)
