"""A train task, from its input tables to its stored model."""

from pathlib import Path

import numpy as np
import pytest
from making import outputs_of, stored
from safetensors.numpy import load_file
from toy import training_task

from thaw_core.models.metadata import Hyperparameters
from thaw_core.store.metadata import read_metadata
from thaw_core.store.training import read_config, train_and_save
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("one_thread")


def train(task):
    train_and_save(task, DistributedContext())
    assert task.is_done()
    metadata = read_metadata(outputs_of(task)["model"])
    return metadata, load_file(Path(task.outputs.model.path, metadata.files, "weights.safetensors"))


def test_a_refit_follows_what_validation_chose(split, tmp_path):
    validated = training_task(tmp_path / "a", split, "default", epochs=1)
    metadata, weights = train(validated)
    assert [trial.preference_weight for trial in metadata.trials] == [0, 0.1]
    assert metadata.choice == max(metadata.trials, key=lambda trial: trial.validation_ndcg)
    # Its own settings would give other weights.
    inputs = split | {"chosen": outputs_of(validated)["model"]}
    refit = training_task(tmp_path / "b", inputs, "default", epochs=2, preference_weights=[5])
    refitted, refitted_weights = train(refit)
    assert (refitted.choice, refitted.trials) == (metadata.choice, [])
    np.testing.assert_equal(refitted_weights, weights)
    tried = {row["preference_weight"]: row for row in validated.outputs.epochs.read().to_pylist()}
    assert [(row["run"], row["epoch"]) for row in tried.values()] == [("default", 1)] * 2
    assert all(row["validation_ndcg"] > 0 for row in tried.values())
    chosen = tried[metadata.choice.preference_weight]
    assert refit.outputs.epochs.read().to_pylist() == [chosen | {"validation_ndcg": None}]


def test_a_choice_in_the_params_reaches_the_model(split, tmp_path):
    task = training_task(tmp_path, split, "sasrec-id")
    choice = Hyperparameters(epochs=1, preference_weight=0)
    task = task.model_copy(update={"params": task.params.model_copy(update={"choice": choice})})
    assert read_config(task).choice == choice


@pytest.mark.parametrize(
    ("adds", "weights", "trained", "tried"),
    [
        (False, [0, 0.1], [], [0]),
        (False, [0.1], [], [0]),
        (True, [0], [], [0]),
        (True, [0, 0.1], [0.1], [0, 0.1]),
        (True, [0.1], [0.1], [0.1]),
    ],
)
def test_default_trains_only_what_default_no_llm_has_not_and_the_audit_allows(
    split, tmp_path, monkeypatch, adds, weights, trained, tried
):
    plain = training_task(tmp_path / "plain", split, "default-no-llm", epochs=1)
    _, plain_weights = train(plain)
    seen, train_epoch = [], Trainer._train_epoch

    def recording(self, epoch):
        seen.append(self.preference_weight)
        return train_epoch(self, epoch)

    monkeypatch.setattr(Trainer, "_train_epoch", recording)
    audit = stored(tmp_path / "audit", {"judge": ["llm"], "beats_chance": [True], "adds": [adds]})
    inputs = split | {"audit": audit, "plain": plain.outputs.model}
    inputs |= {"plain_epochs": plain.outputs.epochs}
    task = training_task(tmp_path, inputs, "default", epochs=1, preference_weights=weights)
    metadata, found = train(task)
    assert (seen, [trial.preference_weight for trial in metadata.trials]) == (trained, tried)
    assert metadata.choice == max(metadata.trials, key=lambda trial: trial.validation_ndcg)
    rows = task.outputs.epochs.read().to_pylist()
    assert [(row["run"], row["preference_weight"]) for row in rows] == [
        ("default", weight) for weight in tried
    ]
    is_plain = all(np.array_equal(found[name], plain_weights[name]) for name in found)
    assert is_plain == (metadata.choice.preference_weight == 0)
