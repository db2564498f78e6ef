"""Training and encoding on CUDA give what they give on a CPU."""

import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda
from making import outputs_of
from toy import training_task

from thaw_core.hardware.devices import has_bfloat16
from thaw_core.settings.runs import RUNS
from thaw_core.store import models
from thaw_core.store.metadata import read_metadata
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.selection import ModelSelection
from thaw_core.training.validation import Validation

TRAINED = [name for name, run in RUNS.items() if run.is_trained and "shuffled" not in name]


def first_gradient(task, team):
    recipe = ModelSelection(task, team)
    model = recipe.fitting(1).model
    next(next(recipe.objective.epoch(model, 0, preference_weight=1))).backward()
    team.add_gradients(model)
    assert {each.device for each in model.parameters()} == {torch.device(team.device)}
    return torch.cat([each.grad.to_dense().ravel() for each in model.parameters()]).cpu()


@pytest.mark.parametrize("negatives", ["in-batch", "uniform"])
@pytest.mark.parametrize("run", TRAINED)
def test_a_step_has_the_gradient_of_the_cpu(cuda, split, tmp_path, run, negatives):
    """As one of two workers, so that the gradients are packed for sending."""
    task = training_task(tmp_path, split, run, dropout=0, negatives=negatives)
    found, expected = (
        first_gradient(task, DistributedContext(0, 2, device)) for device in (cuda, "cpu")
    )
    assert expected.norm() > 0
    assert (found - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("run", ["sasrec-aug", "neumf-aug", "default"])
def test_mixed_precision_keeps_the_gradients_direction(cuda, split, tmp_path, run):
    exact, mixed = (
        first_gradient(
            training_task(tmp_path, split, run, dropout=0, precision=precision),
            DistributedContext(device=cuda),
        )
        for precision in ("float32", "mixed")
    )
    assert torch.cosine_similarity(exact, mixed, dim=0) > 0.98
    assert ((exact - mixed).norm() > 1e-4 * exact.norm()) == has_bfloat16(cuda)


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the fake device")
def test_a_gpu_without_bfloat16_trains_in_float32(split, tmp_path):
    task = training_task(tmp_path, split, "sasrec-id", dropout=0, precision="mixed")
    exact = first_gradient(
        training_task(tmp_path, split, "sasrec-id", dropout=0), DistributedContext()
    )
    with fake_cuda(capability=(7, 5)):
        torch.testing.assert_close(first_gradient(task, DistributedContext(device="cuda:0")), exact)


@pytest.mark.parametrize("run", ["sasrec-content", "neumf-id", "default"])
def test_a_run_validates_and_encodes_as_on_the_cpu(cuda, split, tmp_path, run):
    scores = []
    for n, device in enumerate(["cpu", cuda]):
        task = training_task(tmp_path / str(n), split, run, dropout=0, preference_weights=[0.1])
        (recipe := ModelSelection(task, DistributedContext(device=device))).train()
        scores.append(read_metadata(table := outputs_of(task)["model"]).choice.validation_ndcg)
    assert scores[1] == pytest.approx(scores[0], abs=0.02)
    asked = Validation.read(split["moments"], recipe.catalog)
    there, here = (models.load(run, table, recipe.catalog, device) for device in (cuda, "cpu"))
    np.testing.assert_allclose(there.item_vectors(), here.item_vectors(), atol=1e-5)
    queries = (model.query_vectors(asked.users, asked.histories) for model in (there, here))
    np.testing.assert_allclose(*queries, atol=1e-5)


def test_training_resumes_from_a_checkpoint(cuda, split, tmp_path):
    def weights_after(folder, *stops):
        task = training_task(tmp_path / folder, split, "neumf-id", dropout=0)
        for epochs in stops:
            fitting = ModelSelection(task, DistributedContext(device=cuda)).fitting(0)
            fitting.run(epochs, score=lambda: 0, report=started.append)
        return fitting.best

    started = []
    torch.testing.assert_close(weights_after("a", 1, 2), weights_after("b", 2), atol=2e-3, rtol=0)
    assert started == [0, 1, 0, 1]
