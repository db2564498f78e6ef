"""The transformers backend. A forward pass scores a batch of prefix trees."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from thaw_core.errors import InputError
from thaw_core.hardware.kernels import use_onednn
from thaw_core.hardware.threads import map_batches
from thaw_core.llm.backends.base import Prompt, Reply
from thaw_core.llm.backends.packing import PrefixTree, batches, pack
from thaw_core.llm.backends.tokens import LocalBackend, Tokens
from thaw_core.settings import Judge

TOKENS_PER_PASS = {"cpu": 320, "cuda": 4096}
"""A CPU gains nothing from more, and the logits of more would not fit a small GPU."""
_PAD_MULTIPLE = 8
"""Passes are padded to a multiple of this, because kernels are compiled for each new shape."""
_KEPT_PLACES = ContextVar[tuple[Tensor, ...]]("kept places")
"""The trees and tokens whose logits this thread's pass needs."""


class _Request(NamedTuple):
    """A sequence to read, and the log-probabilities that are wanted of it."""

    sequence: Tokens
    wanted: list[tuple[int, int]]
    """Each is a position in the sequence, and a token that might come after it."""


class TransformersBackend(LocalBackend):
    """An `LLMBackend` that reads shared prefixes once, through a custom attention mask."""

    def __init__(self, judge: Judge, gpus: int) -> None:
        super().__init__(judge)
        try:
            model = AutoModelForCausalLM.from_pretrained(
                judge.model,
                revision=judge.revision,
                dtype=getattr(torch, judge.dtype),
                # In 16 bits, fused attention is the slower one on short prompts of many lengths.
                attn_implementation=None if judge.dtype == "float32" else "eager",
                use_kernels=False,  # kernels would be downloaded from the Hub
            )
        except ValueError as error:
            raise InputError(
                f"{judge.model} is not a causal language model: set judge.model to one."
            ) from error
        self.model: Any = model.to("cuda").eval() if gpus else use_onednn(model.eval())
        # A hook, since `logits_to_keep` would keep the same places of every tree.
        head: Any = model.get_output_embeddings()
        head.register_forward_pre_hook(lambda _, inputs: inputs[0][_KEPT_PLACES.get()][None])
        config = model.config.get_text_config()
        # The custom mask replaces the sliding window, so a prompt must fit inside the window.
        limits = ("max_position_embeddings", "sliding_window")
        sizes = (getattr(config, name, None) for name in limits)
        self.limit = min([judge.prompt_tokens, *filter(None, sizes)])
        self._require_masking(judge.model)

    def score_continuations(self, prompts: Sequence[Prompt]) -> list[Reply]:
        def request(prefix: Tokens, continuation: Tokens) -> _Request | None:
            if not continuation or len(prefix) + len(continuation) > self.limit:
                return None
            # The last token is not read, since nothing after it is scored.
            return _Request(prefix + continuation[:-1], [*enumerate(continuation, len(prefix) - 1)])

        documents = map(self.encode_document, prompts)
        return self._score([[request(prefix, end) for end in ends] for prefix, ends in documents])

    def score_choices(self, groups: Sequence[Sequence[str]]) -> list[Reply]:
        def request(chat: Tokens) -> _Request | None:
            wanted = [(len(chat) - 1, letter) for letter in self.letters]
            return _Request(chat, wanted) if len(chat) <= self.limit else None

        replies = self._score([[*map(request, self.encode_chats(group))] for group in groups])
        return [
            Reply([np.subtract(ab[:1], ab[1:]).tolist() for ab in reply.values], reply.tokens)
            for reply in replies
        ]

    def _score(self, groups: list[list[_Request | None]]) -> list[Reply]:
        """Answer all requests together. A shared token counts for the first group that has it."""
        flat = [request for group in groups for request in group]
        requests = {number: request for number, request in enumerate(flat) if request}
        trees = pack({number: request.sequence for number, request in requests.items()})
        values, tokens = [list[float]() for _ in flat], np.zeros(len(flat), int)
        device = self.model.device.type
        passes = batches(trees, TOKENS_PER_PASS[device])
        for answers in map_batches(partial(self._answer, requests), passes, device):
            for number, value in answers:
                values[number].append(value)
        for tree in trees:
            read = 0
            for number, path in tree.paths.items():
                tokens[number], read = max(0, path[-1] + 1 - read), max(read, path[-1] + 1)
        ends = np.cumsum([len(group) for group in groups])
        parts = [slice(end - len(group), end) for end, group in zip(ends, groups, strict=True)]
        return [Reply(values[part], int(tokens[part].sum())) for part in parts]

    def _answer(
        self, requests: dict[int, _Request], trees: list[PrefixTree]
    ) -> list[tuple[int, float]]:
        """Each log-probability that these trees' requests want, with its request's number."""
        wanted = [
            (number, row, path[position], target)
            for row, tree in enumerate(trees)
            for number, path in tree.paths.items()
            for position, target in requests[number].wanted
        ]
        numbers, rows, columns, targets = np.array(wanted).T.tolist()
        places, which = np.unique([rows, columns], axis=1, return_inverse=True)
        found = self._log_probabilities(trees, places.T.tolist())[which.tolist(), targets]
        return [*zip(numbers, found.tolist(), strict=True)]

    @torch.inference_mode()
    def _log_probabilities(self, trees: list[PrefixTree], places: list[list[int]]) -> Tensor:
        """Run one pass, and return [places, vocabulary] for what follows each [tree, token]."""
        size, device = _padded_length(max(map(len, trees))), self.model.device

        def padded(rows: list[Tokens]) -> Tensor:
            return torch.tensor([row + [0] * (size - len(row)) for row in rows], device=device)

        hidden = ~torch.from_numpy(np.stack([tree.visibility(size) for tree in trees])).to(device)
        mask = torch.zeros_like(hidden, dtype=self.model.dtype)
        kept = places + places[:1] * (_padded_length(len(places)) - len(places))
        _KEPT_PLACES.set(tuple(torch.tensor(kept, device=device).T))
        logits = self.model(
            input_ids=padded([tree.tokens for tree in trees]),
            attention_mask=mask.masked_fill_(hidden, torch.finfo(mask.dtype).min)[:, None],
            position_ids=padded([tree.positions for tree in trees]),
            use_cache=False,
        ).logits
        return logits[0, : len(places)].log_softmax(-1, dtype=torch.float32)

    def _require_masking(self, name: str) -> None:
        """Raise if the model ignores the attention mask, as recurrent layers do."""
        prefix, ending = self.encode_text("A list:"), self.encode_text(" one two")
        start, end = range(len(prefix)), range(len(prefix), len(prefix) + len(ending))
        paths = {0: [*start, *end], 1: [*start, *(n + len(ending) for n in end)]}
        twice = PrefixTree(prefix + 2 * ending, [*start, *end, *end], paths)
        unsupported = InputError(
            f"{name} does not keep the endings of one pass apart, as models with recurrent or "
            "convolutional layers do not: set judge.engine to vllm or server."
        )
        try:
            first, second = self._log_probabilities([twice], [[0, p[-1]] for p in paths.values()])
        except (TypeError, ValueError, IndexError) as error:
            raise unsupported from error
        if (first - second).std() > first.std() * (0.001 if self.model.dtype.itemsize > 2 else 0.1):
            raise unsupported


def _padded_length(length: int) -> int:
    return length + -length % _PAD_MULTIPLE
