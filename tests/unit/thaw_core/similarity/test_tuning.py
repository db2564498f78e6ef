"""Corpus tuning, on a tiny encoder with random weights."""

import math

import pytest
import torch
from corpora import TITLES
from random_models import save_encoder
from transformers import AutoConfig

from thaw_core.errors import InputError
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Backbone, Tune
from thaw_core.similarity.tuning import tuner
from thaw_core.similarity.tuning.encoder import TextEncoder
from thaw_core.similarity.tuning.losses import bag_of_words_loss, kl_divergence_loss
from thaw_core.similarity.tuning.tuner import Tuner


def test_the_losses_are_the_papers():
    logits = torch.tensor([[0.0, math.log(3)]])
    words, is_target = torch.tensor([[1, 0, 0]]), torch.tensor([[True, True, False]])
    assert bag_of_words_loss(logits, words, is_target) == pytest.approx(-math.log(3 / 16))
    mean, spread = torch.tensor([[0.5, -2.0]]), torch.tensor([[0.3, 1.5]])
    normal = torch.distributions.Normal
    wanted = torch.distributions.kl_divergence(normal(mean, spread), normal(0, 1)).sum()
    assert kl_divergence_loss(mean, spread.log()) == pytest.approx(wanted)


def test_a_resumed_tuning_ends_with_the_same_weights(tmp_path, monkeypatch, one_thread):
    monkeypatch.setattr(tuner, "CHECKPOINT_STEPS", 4)
    backbone = Backbone(model=save_encoder(tmp_path / "encoder"))
    settings, checkpoint = Tune(epochs=2, batch_texts=16), StoredPath(str(tmp_path / "checkpoint"))
    whole, resumed = (
        Tuner(TITLES.values(), "varct", backbone, settings, checkpoint=checkpoint) for _ in range(2)
    )
    whole.fit()
    steps = []
    resumed.fit(steps.append)
    assert steps == [4, 5]
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_an_encoder_decoder_model_is_refused(tmp_path):
    AutoConfig.for_model("t5").save_pretrained(save_encoder(tmp_path))
    with pytest.raises(InputError, match=r"not a text encoder.*backbone\.model"):
        TextEncoder(Backbone(model=str(tmp_path)))
