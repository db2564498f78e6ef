"""The vLLM backend. vLLM batches all the prompts of a call itself."""

from collections.abc import Sequence
from typing import Any

from vllm import LLM, SamplingParams

from thaw_core.llm.backends.base import Prompt, Reply
from thaw_core.llm.backends.tokens import LocalBackend, Tokens
from thaw_core.settings import Judge


class VLLMBackend(LocalBackend):
    """An `LLMBackend` that runs vLLM in this process, with tensor parallelism over `gpus`."""

    def __init__(self, judge: Judge, gpus: int) -> None:
        super().__init__(judge)
        options = {
            "revision": judge.revision,
            "dtype": judge.dtype,
            "tensor_parallel_size": max(1, gpus),
            "enable_prefix_caching": True,
            # By default vLLM starts only if the model's whole context fits in memory.
            "max_model_len": judge.prompt_tokens + 1,
            "generation_config": "vllm",
            # Ray has already placed this actor on its GPUs.
            **({"distributed_executor_backend": "mp"} if gpus > 1 else {}),
        }
        self.llm = LLM(judge.model, **options | judge.vllm_options)
        self.limit = self.llm.model_config.max_model_len - 1

    def score_continuations(self, prompts: Sequence[Prompt]) -> list[Reply]:
        documents = [self.encode_document(prompt) for prompt in prompts]
        groups = [
            [start + end if end else [] for end in continuations]
            for start, continuations in documents
        ]
        outputs = self._generate(groups, [_scoring_after(len(start)) for start, _ in documents])

        def value(output: Any, start: int) -> list[float]:
            scored = zip(output.prompt_token_ids, output.prompt_logprobs, strict=True)
            return [logprobs[token].logprob for token, logprobs in list(scored)[start:]]

        return [
            Reply([value(o, len(start)) if o else [] for o in group], _count_uncached_tokens(group))
            for (start, _), group in zip(documents, outputs, strict=True)
        ]

    def score_choices(self, groups: Sequence[Sequence[str]]) -> list[Reply]:
        # The top tokens may not include the letters, so request those by token id.
        sampling = SamplingParams(max_tokens=1, logprob_token_ids=self.letters)

        def value(output: Any) -> list[float]:
            a, b = (output.outputs[0].logprobs[0][letter].logprob for letter in self.letters)
            return [a - b]

        return [
            Reply(
                [value(output) if output else [] for output in group], _count_uncached_tokens(group)
            )
            for group in self._generate([*map(self.encode_chats, groups)], [sampling] * len(groups))
        ]

    def _generate(self, groups: list[list[Tokens]], samplings: list[Any]) -> list[list[Any]]:
        """Return an output for each sequence, or None for one that is empty or too long.

        Those are not sent, because one of them makes vLLM reject the whole call.
        """

        def fits(tokens: Tokens) -> bool:
            return 0 < len(tokens) <= self.limit

        sent = [
            ({"prompt_token_ids": tokens}, sampling)
            for group, sampling in zip(groups, samplings, strict=True)
            for tokens in filter(fits, group)
        ]
        requests, options = [request for request, _ in sent], [each for _, each in sent]
        outputs = iter(self.llm.generate(requests, options, use_tqdm=False))
        return [[next(outputs) if fits(tokens) else None for tokens in group] for group in groups]


def _scoring_after(prefix_length: int) -> Any:
    """Ask for the log-probabilities of a prompt's tokens after its prefix.

    From 0.36 on, vLLM can take the prefix from its cache. Before, it reads the whole prompt.
    """
    cached = {"prompt_logprob_start": prefix_length - 1, "skip_reading_prefix_cache": False}
    can_skip = "prompt_logprob_start" in SamplingParams.__struct_fields__
    return SamplingParams(max_tokens=1, prompt_logprobs=0, **cached if can_skip else {})


def _count_uncached_tokens(outputs: list[Any]) -> int:
    return sum(len(o.prompt_token_ids) - (o.num_cached_tokens or 0) for o in outputs if o)
