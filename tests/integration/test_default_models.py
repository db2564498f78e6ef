"""Each profile's models with their real tokenizers and configurations, and tiny random weights."""

import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from thaw_core.llm.backends.base import start_backend
from thaw_core.llm.backends.tokens import LocalBackend
from thaw_core.llm.cache import ResponseCache
from thaw_core.llm.judge import JudgeQuery, PairwiseJudge
from thaw_core.settings import Backbone, Judge, Resources, Settings, Tune
from thaw_core.similarity.tuning.tuner import Tuner

pytestmark = pytest.mark.usefixtures("one_thread")
PROFILES = {name: Settings(profile=name) for name in ("cpu", "gpu")}


def shrink(name, kind, folder):
    patterns = ["config.json", "tokenizer*", "special_tokens_map.json", "*.jinja", "*.txt"]
    real = snapshot_download(name, allow_patterns=patterns)
    shutil.copytree(real, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    config = AutoConfig.from_pretrained(folder)
    config.hidden_size = 4 * config.num_attention_heads
    for size in ("head_dim", "intermediate_size", "hidden_dim"):
        if hasattr(config, size):
            setattr(config, size, 4)
    torch.manual_seed(0)
    kind.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module", params=PROFILES)
def engine(request, tmp_path_factory):
    name, folder = PROFILES[request.param].judge.model, tmp_path_factory.mktemp("judge") / "model"
    judge = Judge(
        model=shrink(name, AutoModelForCausalLM, folder), engine="transformers", dtype="float32"
    )
    return start_backend(judge, Resources())


@pytest.mark.parametrize("asking", ["lift", "choice"])
def test_the_judge_answers_both_ways(engine, asking, tmp_path):
    asker = PairwiseJudge(ResponseCache(str(tmp_path), Judge(asking=asking)), lambda: engine)
    (found,) = asker.compare([JudgeQuery(["Espresso Beans"], ["Mug", "Chew Toy"], [(0, 1)])])
    assert np.isfinite(found.signals).all() and found.log_odds[0] != 0


def test_the_chat_is_the_models_own_with_a_fixed_date_and_no_thinking(engine):
    chat = engine.tokenizer.decode(engine.encode_chats(["Which?"])[0])
    assert "user\nWhich?<|im_end|>\n<|im_start|>assistant\n" in chat
    if engine.model.config.model_type == "smollm3":
        assert "Today Date: 01 January 2025\n" in chat
        assert chat.endswith("<think>\n\n</think>\n")


def test_no_added_token_comes_from_a_title(engine):
    added = {n: token.content for n, token in engine.tokenizer.added_tokens_decoder.items()}
    title = "".join(added.values())
    assert not set(engine.encode_text(title)) & set(added)
    assert engine.tokenizer.decode(engine.encode_text(title)) == title
    (chat,) = engine.encode_chats(["Which?"])
    assert chat == engine.tokenizer.encode(engine.tokenizer.decode(chat), add_special_tokens=False)


def test_thinking_that_a_template_opens_is_closed(judge_folder):
    tokens = LocalBackend(Judge(model=str(judge_folder)))
    tokens.tokenizer.chat_template = "User: {{ messages[0].content }} Assistant: <think>\n"
    assert tokens.tokenizer.decode(tokens.encode_chats(["Which?"])[0]).endswith("</think>\n\n")


@pytest.mark.parametrize("profile", PROFILES)
def test_the_backbone_is_tuned(profile, tmp_path):
    folder = shrink(PROFILES[profile].backbone.model, AutoModel, tmp_path / "model")
    tuning = Tuner(
        [f"tent number {n}" for n in range(200)], "ct", Backbone(model=folder), Tune(epochs=1)
    )
    encoder, texts = tuning.model.encoder, ["red tent", "a [MASK] title"]
    before = encoder.eval().represent(texts)["vector"]
    tuning.fit()
    after = encoder.eval().represent(texts)["vector"]
    torch.testing.assert_close(after.norm(dim=1), torch.ones(2))
    assert not torch.equal(before, after)
    assert encoder.tokenizer.mask_token_id not in encoder.tokenize(texts)[0]
