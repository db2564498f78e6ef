"""The transformers backend. One forward pass scores many continuations of a shared prefix."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from thaw_core.errors import InputError
from thaw_core.hardware.kernels import use_onednn
from thaw_core.llm.backends.base import Prompt, Reply
from thaw_core.llm.backends.tokens import LocalBackend, Tokens
from thaw_core.settings import Judge

CONTINUATION_TOKENS_PER_PASS = 512
"""The cost of attention is quadratic in a pass's length, so further tokens go in another pass."""
_PAD_MULTIPLE = 16
"""Passes are padded to a multiple of this, because kernels are compiled for each new shape."""


class TransformersBackend(LocalBackend):
    """An `LLMBackend` that packs continuations into one sequence with a custom attention mask."""

    def __init__(self, judge: Judge, gpus: int) -> None:
        super().__init__(judge)
        try:
            model = AutoModelForCausalLM.from_pretrained(
                judge.model,
                revision=judge.revision,
                dtype=getattr(torch, judge.dtype),
                use_kernels=False,  # kernels would be downloaded from the Hub
            )
        except ValueError as error:
            raise InputError(
                f"{judge.model} is not a causal language model: set judge.model to one."
            ) from error
        self.model: Any = model.to("cuda").eval() if gpus else use_onednn(model.eval())
        config = model.config.get_text_config()
        # The custom mask replaces the sliding window, so a prompt must fit inside the window.
        limits = ("max_position_embeddings", "sliding_window")
        sizes = (getattr(config, name, None) for name in limits)
        self.limit = min([judge.prompt_tokens, *filter(None, sizes)])
        self._require_masking(judge.model)

    def score_continuations(self, prompts: Sequence[Prompt]) -> list[Reply]:
        replies = []
        for prompt in prompts:
            prefix, continuations = self.encode_document(prompt)
            values, tokens = [list[float]() for _ in continuations], 0
            for group in self._group_into_passes(prefix, continuations):
                # The last token is left out of the input, since nothing after it is scored.
                inputs = [continuations[n][:-1] for n in group]
                for n, logits in zip(
                    group, self._logits(prefix, inputs, all_positions=True), strict=True
                ):
                    chosen = logits[range(len(logits)), continuations[n]]
                    values[n] = (chosen - logits.logsumexp(-1)).tolist()
                tokens += len(prefix) + sum(map(len, inputs))
            replies.append(Reply(values, tokens))
        return replies

    def score_choices(self, groups: Sequence[Sequence[str]]) -> list[Reply]:
        replies, (a, b) = [], self.letters
        for messages in groups:
            chats = self.encode_chats(messages)
            columns = zip(*(chat[:-1] for chat in chats), strict=False)
            prefix = [column[0] for column in takewhile(lambda each: len(set(each)) == 1, columns)]
            continuations = [chat[len(prefix) :] for chat in chats]
            values, tokens = [list[float]() for _ in continuations], 0
            for group in self._group_into_passes(prefix, continuations):
                inputs = [continuations[n] for n in group]
                for n, logits in zip(
                    group, self._logits(prefix, inputs, all_positions=False), strict=True
                ):
                    values[n] = (logits[:, a] - logits[:, b]).tolist()
                tokens += len(prefix) + sum(map(len, inputs))
            replies.append(Reply(values, tokens))
        return replies

    def _group_into_passes(
        self, prefix: Tokens, continuations: list[Tokens]
    ) -> Iterator[list[int]]:
        """Yield the continuations' indices for each pass, skipping empty and overlong ones."""
        group: list[int] = []
        for n, continuation in enumerate(continuations):
            if not continuation or len(prefix) + len(continuation) > self.limit:
                continue
            if (
                group
                and sum(len(continuations[m]) for m in [*group, n]) > CONTINUATION_TOKENS_PER_PASS
            ):
                yield group
                group = []
            group.append(n)
        if group:
            yield group

    @torch.inference_mode()
    def _logits(
        self, prefix: Tokens, continuations: list[Tokens], all_positions: bool
    ) -> tuple[Tensor, ...]:
        """Run one packed pass, and return [positions, vocabulary] logits for each continuation.

        Each continuation attends only to the prefix and to itself, and has the position ids that it
        would have directly after the prefix. The logits are those after its last token. With
        `all_positions`, those after the prefix and after each earlier token come first.
        """
        tokens, segments, positions = list(prefix), [0] * len(prefix), [*range(len(prefix))]
        output_rows = []
        for segment, continuation in enumerate(continuations, start=1):
            rows = [len(prefix) - 1, *range(len(tokens), len(tokens) + len(continuation))]
            output_rows.append(rows if all_positions else rows[-1:])
            tokens += continuation
            segments += [segment] * len(continuation)
            positions += range(len(prefix), len(prefix) + len(continuation))
        segment_ids = self._pad(segments)
        visible = ((segment_ids[:, None] == segment_ids) | (segment_ids == 0)).tril()
        mask = torch.zeros_like(visible, dtype=self.model.dtype)
        kept = [row for rows in output_rows for row in rows]
        logits = self.model(
            input_ids=self._pad(tokens)[None],
            attention_mask=mask.masked_fill_(~visible, torch.finfo(mask.dtype).min)[None, None],
            position_ids=self._pad(positions)[None],
            logits_to_keep=self._pad(kept),
            use_cache=False,
        ).logits[0, : len(kept)]
        return logits.float().split([len(rows) for rows in output_rows])

    def _pad(self, values: list[int]) -> Tensor:
        return torch.tensor(values + [0] * (-len(values) % _PAD_MULTIPLE), device=self.model.device)

    def _require_masking(self, name: str) -> None:
        """Raise if the model ignores the attention mask, as recurrent layers do."""
        prefix, continuation = self.encode_text("A list:"), self.encode_text(" one two")
        unsupported = InputError(
            f"{name} does not keep the endings of one pass apart, as models with recurrent or "
            "convolutional layers do not: set judge.engine to vllm or server."
        )
        try:
            first, second = self._logits(prefix, [continuation, continuation], all_positions=False)
        except (TypeError, ValueError, IndexError) as error:
            raise unsupported from error
        if (first - second).std() > first.std() * (0.001 if self.model.dtype.itemsize > 2 else 0.1):
            raise unsupported
