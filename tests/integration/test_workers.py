"""Data-parallel training, and the processes that stay between stages, on real Ray."""

import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from making import make_task, outputs_of, rows_of, stored
from safetensors.numpy import load_file
from toy import toy_split, training_task
from watching import named

from thaw_core.io import tables
from thaw_core.settings import Resources
from thaw_core.stages import progress
from thaw_core.stages.specs.preparing import EmbedTask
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


def running(engines, name):
    driver = psutil.Process(engines.running["ray"].process.pid)
    return named(driver.children(recursive=True), name)


def test_a_worker_stays_for_the_next_training_is_replaced_if_lost_and_logs(
    engines, split, tmp_path
):
    def train(seed):
        task = training_task(tmp_path / str(seed), split, "sasrec-id", epochs=1, seed=seed)
        engines.run([task], lambda: None)
        assert task.is_done()
        return running(engines, "ray::RayTrainWorker")

    (worker,) = train(0)
    assert train(1) == [worker]
    worker.kill()
    assert train(2) != [worker]
    log, line = engines.running["ray"].log, "INFO thaw_core.training.selection: sasrec-id"
    deadline = time.monotonic() + 30  # Ray forwards a worker's output in the background
    while line not in log.read_text() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert line in log.read_text()
    assert "INFO thaw_core.stages.driver: Finished train-f in" in log.read_text()


def test_one_actor_embeds_each_distinct_text_once_and_then_only_new_ones(
    engines, small_backbone, tmp_path
):
    def embed(folder, titles, **more):
        empty = dict.fromkeys(["brand", "categories", "description"], [""] * len(titles))
        ids = [f"i{n}" for n in range(len(titles))]
        items = stored(folder / "items", {"item_id": ids, "title": titles} | empty)
        params = {"embed": {"model": small_backbone["model"]}}
        task = make_task(folder, EmbedTask, params, {"items": items}, **more)
        engines.run([task], lambda: None)
        return task, dict(rows_of(outputs_of(task)["text_vectors"], "item_id", "vector"))

    first, before = embed(tmp_path / "a", ["tent", "red mug", "", "tent"])
    actors = running(engines, "ray::_Actor")
    known = [first.outputs.text_vectors.path]
    second, after = embed(tmp_path / "b", ["red mug", "blue mug", "tent"], known_vectors=known)
    assert progress.told(first) == ["Texts embedded: 2. Known already: 0."]
    assert progress.told(second) == ["Texts embedded: 1. Known already: 2."]
    assert sorted(before) == ["i0", "i1", "i3"]
    assert (after["i0"], after["i2"], before["i3"]) == (before["i1"], before["i0"], before["i0"])
    assert np.dot(after["i1"], after["i0"]) > np.dot(after["i1"], after["i2"]) + 0.2
    assert running(engines, "ray::_Actor") == actors != []
