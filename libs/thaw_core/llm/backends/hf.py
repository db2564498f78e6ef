"""The judge on transformers: one forward pass scores many endings of one prompt."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from thaw_core.errors import InputError
from thaw_core.hardware.kernels import use_onednn
from thaw_core.llm.backends.base import Prompt, Reply
from thaw_core.llm.backends.tokens import Tokenizing, Tokens
from thaw_core.settings import Judge, Resources

ENDING_TOKENS_PER_PASS = 512
"""Attention over a pass grows with its square, so more endings take another pass."""
_BLOCK = 16
"""Passes are padded to a multiple of this, since kernels are prepared anew for each shape."""


class TransformersBackend(Tokenizing):
    def __init__(self, judge: Judge, resources: Resources, gpus: int) -> None:
        super().__init__(judge)
        try:
            model = AutoModelForCausalLM.from_pretrained(
                judge.model,
                revision=judge.revision,
                dtype=getattr(torch, judge.dtype),
                use_kernels=False,  # they would be fetched from the Hub
            )
        except ValueError as error:
            raise InputError(
                f"{judge.model} is not a causal language model: set judge.model to one."
            ) from error
        self.model: Any = model.to("cuda").eval() if gpus else use_onednn(model.eval())
        config = model.config.get_text_config()
        # A mask of our own replaces the sliding window, so a prompt has to fit inside it.
        limits = ("max_position_embeddings", "sliding_window")
        sizes = (getattr(config, name, None) for name in limits)
        self.limit = min([judge.prompt_tokens, *filter(None, sizes)])
        self._require_masking(judge.model)

    def likelihoods(self, prompts: Sequence[Prompt]) -> list[Reply]:
        replies = []
        for prompt in prompts:
            start, endings = self.document(prompt)
            values, tokens = [list[float]() for _ in endings], 0
            for group in self._passes(start, endings):
                # An ending's last token predicts nothing that is asked for.
                read = [endings[n][:-1] for n in group]
                for n, logits in zip(group, self._logits(start, read, every=True), strict=True):
                    chosen = logits[range(len(logits)), endings[n]]
                    values[n] = (chosen - logits.logsumexp(-1)).tolist()
                tokens += len(start) + sum(map(len, read))
            replies.append(Reply(values, tokens))
        return replies

    def letter_odds(self, groups: Sequence[Sequence[str]]) -> list[Reply]:
        replies, (a, b) = [], self.letters
        for messages in groups:
            chats = self.chats(messages)
            places = zip(*(chat[:-1] for chat in chats), strict=False)
            start = [alike[0] for alike in takewhile(lambda each: len(set(each)) == 1, places)]
            endings = [chat[len(start) :] for chat in chats]
            values, tokens = [list[float]() for _ in endings], 0
            for group in self._passes(start, endings):
                read = [endings[n] for n in group]
                for n, logits in zip(group, self._logits(start, read, every=False), strict=True):
                    values[n] = (logits[:, a] - logits[:, b]).tolist()
                tokens += len(start) + sum(map(len, read))
            replies.append(Reply(values, tokens))
        return replies

    def _passes(self, start: Tokens, endings: list[Tokens]) -> Iterator[list[int]]:
        """The endings of each pass. One that cannot be scored is in none."""
        group: list[int] = []
        for n, ending in enumerate(endings):
            if not ending or len(start) + len(ending) > self.limit:
                continue
            if group and sum(len(endings[m]) for m in [*group, n]) > ENDING_TOKENS_PER_PASS:
                yield group
                group = []
            group.append(n)
        if group:
            yield group

    @torch.inference_mode()
    def _logits(self, start: Tokens, endings: list[Tokens], every: bool) -> tuple[Tensor, ...]:
        """For each ending, the logits after it, or also after `start` and `every` token of it.

        Each ending sees `start` and itself, and is positioned as if it came directly after.
        """
        tokens, pieces, positions = list(start), [0] * len(start), [*range(len(start))]
        wanted = []
        for piece, ending in enumerate(endings, start=1):
            rows = [len(start) - 1, *range(len(tokens), len(tokens) + len(ending))]
            wanted.append(rows if every else rows[-1:])
            tokens += ending
            pieces += [piece] * len(ending)
            positions += range(len(start), len(start) + len(ending))
        piece_of = self._padded(pieces)
        visible = ((piece_of[:, None] == piece_of) | (piece_of == 0)).tril()
        mask = torch.zeros_like(visible, dtype=self.model.dtype)
        kept = [row for rows in wanted for row in rows]
        logits = self.model(
            input_ids=self._padded(tokens)[None],
            attention_mask=mask.masked_fill_(~visible, torch.finfo(mask.dtype).min)[None, None],
            position_ids=self._padded(positions)[None],
            logits_to_keep=self._padded(kept),
            use_cache=False,
        ).logits[0, : len(kept)]
        return logits.float().split([len(rows) for rows in wanted])

    def _padded(self, values: list[int]) -> Tensor:
        return torch.tensor(values + [0] * (-len(values) % _BLOCK), device=self.model.device)

    def _require_masking(self, name: str) -> None:
        """Recurrent and convolutional layers ignore a mask, and would mix the endings up."""
        start, ending = self.text("A list:"), self.text(" one two")
        refusal = InputError(
            f"{name} does not keep the endings of one pass apart, as models with recurrent or "
            "convolutional layers do not: set judge.engine to vllm or server."
        )
        try:
            first, second = self._logits(start, [ending, ending], every=False)
        except (TypeError, ValueError, IndexError) as error:
            raise refusal from error
        if (first - second).std() > first.std() * (0.001 if self.model.dtype.itemsize > 2 else 0.1):
            raise refusal
