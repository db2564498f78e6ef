"""The transformers and server backends, with the real default judge."""

import pytest
import torch
from engine_contract import Contract, LocalContract
from mock_server import chat_body, completion_body, serving
from transformers import AutoConfig, AutoModelForCausalLM

from thaw_core.errors import InputError
from thaw_core.llm.backends.base import Prompt, start_backend
from thaw_core.settings import Judge, Resources

pytestmark = pytest.mark.usefixtures("one_thread")


def start_transformers(folder):
    judge = Judge(model=str(folder), engine="transformers", dtype="float32")
    return start_backend(judge, Resources())


class TestTransformers(LocalContract):
    @pytest.fixture(scope="class")
    @classmethod
    def backend(cls, judge_folder):
        return start_transformers(judge_folder)


class TestServer(Contract):
    """tests/slow runs the same against `vllm serve`."""

    @pytest.fixture(scope="class")
    @classmethod
    def backend(cls, plain):
        def answer(path, request):
            if path.endswith("chat/completions"):
                values, tokens = plain.answer(request["messages"][0]["content"]).topk(20)
                words = plain.tokenizer.batch_decode(tokens[:, None])
                return 200, chat_body(dict(zip(words, values.tolist(), strict=True)))
            if len(request["prompt"]) > 9000:
                return 400, {"error": "too long"}
            return 200, completion_body(plain.token_logprobs(request["prompt"]))

        with serving(answer) as server:
            yield start_backend(
                Judge(engine="server", url=server.url), Resources(server_requests=1)
            )


def tiny_model(folder, judge_folder, kind, **more):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 0}
    config = AutoConfig.for_model(
        kind, vocab_size=49152, initializer_range=0.3, **sizes, **heads, **more
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).symlink_to(judge_folder / name)
    return model


@pytest.mark.parametrize(
    ("kind", "more"), [("smollm3", {}), ("qwen3", {}), ("gemma2", {"final_logit_softcapping": 2.0})]
)
def test_other_architectures_score_as_in_a_plain_pass(kind, more, tmp_path, judge_folder):
    model, backend = tiny_model(tmp_path, judge_folder, kind, **more), start_transformers(tmp_path)
    prompt = Prompt("I bought:", [" milk and eggs", " a red tent"])
    start, (_, continuation) = backend.encode_document(prompt)
    plain = model(torch.tensor([start + continuation])).logits[0, len(start) - 1 :].log_softmax(-1)
    expected = plain[range(len(continuation)), continuation].tolist()
    assert backend.score_continuations([prompt])[0].values[1] == pytest.approx(expected, abs=1e-3)


def test_a_model_that_would_mix_the_continuations_up_is_refused(tmp_path, judge_folder):
    tiny_model(tmp_path, judge_folder, "lfm2", layer_types=["conv", "full_attention"])
    with pytest.raises(InputError, match="does not keep the endings of one pass apart"):
        start_transformers(tmp_path)
