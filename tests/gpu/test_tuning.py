"""Corpus tuning on CUDA."""

import numpy as np
import pytest
import torch
from random_models import save_encoder

from thaw_core.io.storage import StoredPath
from thaw_core.settings import Backbone, Tune
from thaw_core.similarity.tuning import tuner as tuner_module
from thaw_core.similarity.tuning.encoder import TextEncoder
from thaw_core.similarity.tuning.tuner import Tuner
from thaw_core.training.distributed import DistributedContext

TEXTS = [f"{('coffee', 'tent', 'puzzle', 'soap')[n % 4]} number{n}" for n in range(200)]


@pytest.fixture(scope="module")
def make_tuner(tmp_path_factory):
    backbone = Backbone(model=save_encoder(tmp_path_factory.mktemp("encoder")))

    def make(method, device, checkpoint=None, **settings):
        context = DistributedContext(device=device)
        return Tuner(TEXTS, method, backbone, Tune(**settings), 0, context, checkpoint)

    return make


def loss(tuner):
    tuner.model.eval()
    return tuner._losses(np.arange(len(tuner.texts)), 0)[0].item()


@pytest.mark.parametrize("method", ["ct", "varct"])
def test_the_loss_starts_at_the_cpus_and_falls(cuda, make_tuner, method):
    tuner, on_cpu = (make_tuner(method, device, epochs=8, masked=0.4) for device in (cuda, "cpu"))
    assert (before := loss(tuner)) == pytest.approx(loss(on_cpu), rel=0.01)
    tuner.fit()
    assert loss(tuner) < 0.97 * before


def test_no_kernel_is_fetched_from_the_hub(cuda, make_tuner):
    """With `use_kernels`, transformers fetches them when a model on CUDA changes its mode."""
    assert not make_tuner("ct", cuda).model.train().encoder.backbone.use_kernels


def test_tuning_resumes_from_a_checkpoint(cuda, make_tuner, tmp_path, monkeypatch):
    monkeypatch.setattr(tuner_module, "CHECKPOINT_STEPS", 6)
    checkpoint = StoredPath(str(tmp_path / "checkpoint"))
    whole, resumed = (make_tuner("varct", cuda, checkpoint, epochs=2) for _ in range(2))
    before, steps = loss(whole), []
    whole.fit()
    resumed.fit(steps.append)
    assert steps == [6, 7]
    assert abs(loss(resumed) - loss(whole)) < 0.1 * abs(before - loss(whole))


def test_a_saved_encoder_represents_on_the_cpu_as_on_cuda(cuda, make_tuner, tmp_path):
    pytest.importorskip("sentence_transformers")
    (tuner := make_tuner("varct", cuda, epochs=1)).fit()
    tuner.model.encoder.save(tmp_path)
    on_cuda = tuner.model.encoder.eval().represent(tuner.texts)
    for name, expected in TextEncoder.load(tmp_path, 32).eval().represent(tuner.texts).items():
        assert on_cuda[name].is_cuda
        torch.testing.assert_close(on_cuda[name].cpu(), expected, atol=1e-4, rtol=1e-3)
