"""Corpus tuning on CUDA."""

import numpy as np
import pytest
import torch
from making import outputs_of
from random_models import save_encoder
from toy import tuning_task

from thaw_core.similarity.tuning import tuner
from thaw_core.similarity.tuning.encoder import TextEncoder
from thaw_core.similarity.tuning.tuner import Tuner, folder_of
from thaw_core.training.distributed import DistributedContext


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


def loss(tuning):
    tuning.model.eval()
    return tuning._losses(np.arange(len(tuning.texts)), 0)[0].item()


@pytest.mark.parametrize("method", ["ct", "varct"])
def test_the_loss_starts_at_the_cpus_and_falls(cuda, split, backbone, tmp_path, method):
    task = tuning_task(tmp_path, split, backbone, method, epochs=8, masked=0.4)
    tuning = Tuner(task, DistributedContext(device=cuda))
    assert (before := loss(tuning)) == pytest.approx(
        loss(Tuner(task, DistributedContext())), rel=0.01
    )
    tuning.fit()
    assert loss(tuning) < 0.97 * before


def test_no_kernel_is_fetched_from_the_hub(cuda, split, backbone, tmp_path):
    """With `use_kernels`, transformers fetches them when a model on CUDA changes its mode."""
    model = Tuner(
        tuning_task(tmp_path, split, backbone, "ct"), DistributedContext(device=cuda)
    ).model.train()
    assert not model.encoder.backbone.use_kernels


def test_tuning_resumes_from_a_checkpoint(cuda, split, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(tuner, "CHECKPOINT_STEPS", 6)
    task = tuning_task(tmp_path, split, backbone, "varct", epochs=2)
    whole, resumed = (Tuner(task, DistributedContext(device=cuda)) for _ in range(2))
    before, steps, step = loss(whole), [], resumed._step
    monkeypatch.setattr(resumed, "_step", lambda n, batch: (steps.append(n), step(n, batch)))
    whole.fit()
    resumed.fit()
    assert steps == [6, 7]
    assert abs(loss(resumed) - loss(whole)) < 0.1 * abs(before - loss(whole))


def test_a_saved_encoder_represents_on_the_cpu_as_on_cuda(cuda, split, backbone, tmp_path):
    pytest.importorskip("sentence_transformers")
    task = tuning_task(tmp_path, split, backbone, "varct", epochs=1)
    (tuning := Tuner(task, DistributedContext(device=cuda))).tune()
    there = tuning.model.encoder.eval().represent(tuning.texts)
    loaded = TextEncoder.load(folder_of(outputs_of(task)["encoder"]).for_users, 32).eval()
    for name, expected in loaded.represent(tuning.texts).items():
        assert there[name].is_cuda
        torch.testing.assert_close(there[name].cpu(), expected, atol=1e-4, rtol=1e-3)
