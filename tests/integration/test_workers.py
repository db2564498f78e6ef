"""Data-parallel training, on real Ray."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from making import outputs_of, stored
from safetensors.numpy import load_file
from toy import toy_split, training_task

from thaw_core.io import tables
from thaw_core.settings import Resources
from thaw_core.store.metadata import read_metadata
from thaw_core.store.training import read_config, read_training_data, train_and_save
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.segments import SEGMENT_EVENTS
from thaw_core.training.selection import ModelSelection


def test_two_workers_that_stream_through_ray_data_end_with_the_weights_of_one(engines, tmp_path):
    split, settings = toy_split(tmp_path / "split"), {"dropout": 0, "epochs": 1}
    # With no negative key, one segment is empty, and so is one worker's share of the next.
    rows = tables.read(split["sequences"])
    keys = pa.array(np.abs(rows["key"].to_numpy()))
    split["sequences"] = stored(tmp_path / "sequences", rows.set_column(0, "key", keys))
    # As if sequences were so long that they took three segments.
    alone, shared = (
        training_task(tmp_path / n, split, "neumf-aug", SEGMENT_EVENTS // 70, **settings)
        for n in "ab"
    )
    selection = ModelSelection(read_training_data(alone), read_config(alone))
    assert selection.objective.segments.count == 3
    train_and_save(alone, DistributedContext())
    engines.run([shared.model_copy(update={"resources": Resources(train_workers=2)})], lambda: None)
    one, two = (
        load_file(
            Path(
                task.outputs.model.path,
                read_metadata(outputs_of(task)["model"]).files,
                "weights.safetensors",
            )
        )
        for task in (alone, shared)
    )
    assert np.abs(one["product"] - 1).max() > 0.03
    for name, weights in one.items():
        np.testing.assert_allclose(two[name], weights, atol=1e-4, err_msg=name)
    (by_one,), (by_two,) = (task.outputs.epochs.read().to_pylist() for task in (alone, shared))
    np.testing.assert_allclose(by_two["loss"], by_one["loss"], rtol=1e-4)
