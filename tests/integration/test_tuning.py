"""Corpus tuning and the tune stage's output, on the first layer of a real encoder."""

import numpy as np
import pytest
from corpora import TITLES, tuning_task
from making import outputs_of
from sentence_transformers import SentenceTransformer

from thaw_core.errors import InputError
from thaw_core.settings import Backbone
from thaw_core.similarity.tuning.encoder import TextEncoder
from thaw_core.similarity.tuning.tuner import Tuner
from thaw_core.store.encoders import commit_encoder, encoder_folder, save_encoder_files

TEXTS = [*list(TITLES.values())[::7], "a [MASK] and [SEP] " + "very long title " * 20]


def test_padding_changes_no_vector_and_control_tokens_stay_text(small_backbone):
    encoder = TextEncoder(Backbone(**small_backbone)).eval()
    together, alone = encoder.represent(TEXTS), encoder.represent(TEXTS[:1])
    np.testing.assert_allclose(together["vector"][0], alone["vector"][0], atol=1e-5)
    ids, attention_mask, is_word = encoder.tokenize(TEXTS)
    assert encoder.tokenizer.mask_token_id not in ids
    assert (attention_mask.sum(dim=1) - is_word.sum(dim=1) == 2).all()


@pytest.mark.parametrize("method", ["ct", "varct"])
def test_tuning_lowers_the_loss_and_saves_an_encoder_for_backtests(
    small_backbone, method, tmp_path
):
    task = tuning_task(tmp_path, small_backbone, method, epochs=5, masked=0.4, learning_rate=1e-3)
    tuning = Tuner(TITLES.values(), method, task.params.backbone, task.params.tune)

    def loss():
        tuning.model.eval()
        return tuning._losses(np.arange(len(TITLES)), 0)[0].item()

    before = loss()
    tuning.fit()
    commit_encoder(task, save_encoder_files(task, tuning.model.encoder))
    assert loss() < 0.9 * before
    folder, ours = (
        encoder_folder(outputs_of(task)["encoder"]).for_users,
        tuning.model.encoder.represent(TEXTS),
    )
    assert not [file for file in folder.rglob("*") if file.suffix in (".bin", ".pt", ".pkl")]
    loaded = TextEncoder.load(folder, 32).eval().represent(TEXTS)
    np.testing.assert_allclose(loaded["spread"], ours["spread"], atol=1e-5)
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(theirs, ours["vector"], atol=1e-5)
    assert (ours["spread"].std(dim=1).min() > 1e-6) == (method == "varct")


def test_a_causal_language_model_is_refused(judge_folder):
    with pytest.raises(InputError, match=r"not a text encoder.*backbone\.model"):
        TextEncoder(Backbone(model=str(judge_folder)))
