"""Corpus tuning, on the first layer of a real encoder."""

import math

import numpy as np
import pytest
import torch
from making import outputs_of
from sentence_transformers import SentenceTransformer
from shelves import TITLES, tuning_task

from thaw_core.errors import InputError
from thaw_core.settings import Backbone
from thaw_core.similarity.tuning import tuner
from thaw_core.similarity.tuning.encoder import TextEncoder
from thaw_core.similarity.tuning.losses import bag_of_words_loss, divergence
from thaw_core.similarity.tuning.tuner import Tuner, folder_of
from thaw_core.training.distributed import DistributedContext

TEXTS = [*list(TITLES.values())[::7], "a [MASK] and [SEP] " + "very long title " * 20]


def test_the_losses_are_the_papers():
    logits = torch.tensor([[0.0, math.log(3)]])
    words, is_wanted = torch.tensor([[1, 0, 0]]), torch.tensor([[True, True, False]])
    assert bag_of_words_loss(logits, words, is_wanted) == pytest.approx(-math.log(3 / 16))
    mean, spread = torch.tensor([[0.5, -2.0]]), torch.tensor([[0.3, 1.5]])
    normal = torch.distributions.Normal
    wanted = torch.distributions.kl_divergence(normal(mean, spread), normal(0, 1)).sum()
    assert divergence(mean, spread.log()) == pytest.approx(wanted)


def test_padding_changes_no_vector_and_control_tokens_stay_text(small_backbone):
    encoder = TextEncoder(Backbone(**small_backbone)).eval()
    together, alone = encoder.represent(TEXTS), encoder.represent(TEXTS[:1])
    np.testing.assert_allclose(together["vector"][0], alone["vector"][0], atol=1e-5)
    ids, is_there, is_word = encoder.tokenized(TEXTS)
    assert encoder.tokenizer.mask_token_id not in ids
    assert (is_there.sum(dim=1) - is_word.sum(dim=1) == 2).all()


@pytest.mark.parametrize("method", ["ct", "varct"])
def test_tuning_lowers_the_loss_and_saves_an_encoder_for_backtests(
    small_backbone, method, tmp_path
):
    task = tuning_task(tmp_path, small_backbone, method, epochs=5, masked=0.4, learning_rate=1e-3)
    tuning = Tuner(task, DistributedContext())

    def loss():
        tuning.model.eval()
        return tuning._losses(np.arange(len(TITLES)), 0)[0].item()

    before = loss()
    tuning.tune()
    assert loss() < 0.9 * before
    folder, ours = (
        folder_of(outputs_of(task)["encoder"]).for_users,
        tuning.model.encoder.represent(TEXTS),
    )
    assert not [file for file in folder.rglob("*") if file.suffix in (".bin", ".pt", ".pkl")]
    loaded = TextEncoder.load(folder, 32).eval().represent(TEXTS)
    np.testing.assert_allclose(loaded["spread"], ours["spread"], atol=1e-5)
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(theirs, ours["vector"], atol=1e-5)
    assert (ours["spread"].std(dim=1).min() > 1e-6) == (method == "varct")


def test_a_resumed_tuning_ends_with_the_same_weights(small_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(tuner, "CHECKPOINT_STEPS", 4)
    task = tuning_task(tmp_path, small_backbone, "varct", epochs=2)
    whole = Tuner(task, DistributedContext())
    whole.tune()
    resumed, steps = Tuner(task, DistributedContext()), []
    step = resumed._step
    monkeypatch.setattr(resumed, "_step", lambda n, batch: (steps.append(n), step(n, batch)))
    resumed.tune()
    assert steps == [4, 5]
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_model_that_is_no_encoder_is_refused(judge_folder):
    with pytest.raises(InputError, match=r"not a text encoder.*backbone\.model"):
        TextEncoder(Backbone(model=str(judge_folder)))
