"""Training and encoding on CUDA give what they give on a CPU."""

import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda, synchronising_calls
from making import outputs_of
from toy import TABLES, toy_config, toy_data, training_task

from thaw_core.hardware.devices import has_bfloat16
from thaw_core.io.storage import StoredPath
from thaw_core.settings.runs import RUNS
from thaw_core.store import models
from thaw_core.store.metadata import read_metadata
from thaw_core.store.training import train_and_save
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.selection import ModelSelection
from thaw_core.training.validation import Validation

TRAINED = [name for name, run in RUNS.items() if run.is_trained and "shuffled" not in name]


@pytest.fixture(autouse=True)
def no_shift_dropout(monkeypatch):
    """A GPU draws other random numbers than a CPU."""
    monkeypatch.setattr("thaw_core.models.items.SHIFT_DROPOUT", 0)


@pytest.fixture
def deterministic():
    """A GPU otherwise adds in any order, and Adam turns that rounding into whole steps."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def first_gradient(run, context, **train):
    selection = ModelSelection(toy_data(run), toy_config(run, dropout=0, **train), context)
    model = selection.new_trainer(1).model
    next(next(selection.objective.epoch_losses(model, 0, preference_weight=1))).backward()
    context.add_gradients(model)
    assert {each.device for each in model.parameters()} == {torch.device(context.device)}
    return torch.cat([each.grad.to_dense().ravel() for each in model.parameters()]).cpu()


@pytest.mark.parametrize("negatives", ["in-batch", "uniform"])
@pytest.mark.parametrize("run", TRAINED)
def test_a_step_has_the_gradient_of_the_cpu(cuda, run, negatives):
    """As one of two workers, so that the gradients are packed for sending."""
    found, expected = (
        first_gradient(run, DistributedContext(0, 2, device), negatives=negatives)
        for device in (cuda, "cpu")
    )
    assert expected.norm() > 0
    assert (found - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("run", ["sasrec-content", "neumf-aug", "default"])
def test_a_step_never_waits_for_the_device(cuda, run):
    selection = ModelSelection(toy_data(run), toy_config(run), DistributedContext(device=cuda))
    trainer = selection.new_trainer(1)
    losses = next(selection.objective.epoch_losses(trainer.model, 0, preference_weight=1))
    trainer.step(next(losses))
    with synchronising_calls() as calls:
        trainer.step(next(losses))
    assert calls == []


@pytest.mark.parametrize("run", ["sasrec-aug", "neumf-aug", "default"])
def test_mixed_precision_keeps_the_gradients_direction(cuda, run):
    exact, mixed = (
        first_gradient(run, DistributedContext(device=cuda), precision=precision)
        for precision in ("float32", "mixed")
    )
    assert torch.cosine_similarity(exact, mixed, dim=0) > 0.98
    assert ((exact - mixed).norm() > 1e-4 * exact.norm()) == has_bfloat16(cuda)


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the fake device")
def test_a_gpu_without_bfloat16_trains_in_float32():
    exact = first_gradient("sasrec-id", DistributedContext())
    with fake_cuda(capability=(7, 5)):
        found = first_gradient("sasrec-id", DistributedContext(device="cuda:0"), precision="mixed")
        torch.testing.assert_close(found, exact)


@pytest.mark.parametrize("run", ["sasrec-content", "neumf-id", "default"])
def test_a_run_validates_and_encodes_as_on_the_cpu(cuda, split, tmp_path, run):
    scores = []
    for n, device in enumerate(["cpu", cuda]):
        task = training_task(tmp_path / str(n), split, run, dropout=0, preference_weights=[0.1])
        train_and_save(task, DistributedContext(device=device))
        scores.append(read_metadata(table := outputs_of(task)["model"]).choice.validation_ndcg)
    assert scores[1] == pytest.approx(scores[0], abs=0.02)
    catalog = toy_data(run).catalog
    validation = Validation(TABLES["moments"], catalog)
    there, here = (models.load(run, table, catalog, device) for device in (cuda, "cpu"))
    np.testing.assert_allclose(there.item_vectors(), here.item_vectors(), atol=1e-5)
    queries = (
        model.query_vectors(validation.users, validation.histories) for model in (there, here)
    )
    np.testing.assert_allclose(*queries, atol=1e-5)


def test_training_resumes_from_a_checkpoint(cuda, tmp_path, deterministic):
    def weights_after(folder, *stops):
        data, config = toy_data("neumf-id"), toy_config("neumf-id", dropout=0)
        context, checkpoints = DistributedContext(device=cuda), StoredPath.of(tmp_path / folder)
        for epochs in stops:
            trainer = ModelSelection(data, config, context, checkpoints).new_trainer(0)
            trainer.fit(epochs, on_epoch_start=started.append)
        return trainer.best

    started = []
    torch.testing.assert_close(weights_after("a", 1, 2), weights_after("b", 2), atol=1e-6, rtol=0)
    assert started == [0, 1, 0, 1]
