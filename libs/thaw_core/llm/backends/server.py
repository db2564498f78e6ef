"""The judge on a server that speaks OpenAI's API."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from thaw_core.errors import InputError, StageError
from thaw_core.llm.backends.base import Prompt, Reply
from thaw_core.llm.backends.client import Client, Refused, Unavailable
from thaw_core.llm.backends.logprobs import NoLetter, Scored, is_known, read_echo, read_letter_odds
from thaw_core.settings import Judge, Resources

BYTES_PER_TOKEN = 4
"""The API has no tokenizer to ask, so lengths are estimated."""
HARMLESS = "Which is a fruit?\nA: apple\nB: brick\nAnswer with the letter A or B alone."
# A server reads control tokens, such as <|im_end|> or [INST], wherever they stand.
_DEFUSED = str.maketrans("<>[]", "()()")

Fields = dict[str, Any]
Ask = Callable[[str, Fields], Scored]

_NO_THINKING: tuple[Fields, ...] = (
    {"chat_template_kwargs": {"enable_thinking": False}},  # vLLM and llama.cpp
    {"reasoning_effort": "none"},  # Ollama and OpenAI
)
"""Sent only once a model has been seen to think, since OpenAI refuses a field that it lacks."""


class OpenAIBackend:
    def __init__(self, judge: Judge, resources: Resources, gpus: int) -> None:
        self.judge, self.resources, self.context = judge, resources, judge.prompt_tokens
        self._client = Client(str(judge.url), resources)
        self._no_thinking: Fields = {}

    def count(self, text: str) -> int:
        return math.ceil(len(text.encode()) / BYTES_PER_TOKEN)

    def cut(self, text: str, tokens: int) -> str:
        return text.encode()[: tokens * BYTES_PER_TOKEN].decode(errors="ignore")

    def likelihoods(self, prompts: Sequence[Prompt]) -> list[Reply]:
        """The text is also sent alone, since only the server knows where its tokens end."""
        texts = [[p.text + ending for ending in ("", *p.endings)] for p in prompts]
        replies = []
        for reply in self._ask_all(self._likelihood, texts):
            start, *wholes = reply.values
            endings = [start and whole[len(start) :] for whole in wholes]
            known = [values if all(map(is_known, values)) else [] for values in endings]
            replies.append(Reply(known, reply.tokens))
        return replies

    def letter_odds(self, groups: Sequence[Sequence[str]]) -> list[Reply]:
        return self._ask_all(self._letter_odds, groups)

    def _ask_all(self, ask: Ask, groups: Sequence[Sequence[str]]) -> list[Reply]:
        failures: list[Exception] = []

        def attempt(text: str) -> Scored:
            try:
                return Scored([], 0) if failures else self._ask(ask, text.translate(_DEFUSED))
            except (InputError, StageError) as error:
                failures.append(error)
                return Scored([], 0)

        with ThreadPoolExecutor(self.resources.server_requests) as pool:
            pending = [[pool.submit(attempt, text) for text in group] for group in groups]
        if failures:
            raise failures[0]
        scored = [[future.result() for future in group] for group in pending]
        return [Reply([v for v, _ in group], sum(n for _, n in group)) for group in scored]

    def _ask(self, ask: Ask, text: str) -> Scored:
        """A refusal is the prompt's fault only if the server still answers a harmless one."""
        sent = self._no_thinking
        with suppress(Refused):
            return ask(text, sent)
        try:
            self._no_thinking = self._ask_harmless(ask)
        except Unavailable as refusal:
            raise StageError(f"the server at {self.judge.url} is down: {refusal}") from None
        except Refused as refusal:
            raise self._unable(refusal) from None
        return Scored([], 0) if self._no_thinking == sent else self._ask(ask, text)

    def _ask_harmless(self, ask: Ask) -> Fields:
        """The fields with which the server answers a harmless prompt. Raises if none will do."""
        current = self._no_thinking
        try:
            ask(HARMLESS, current)
        except NoLetter:
            for fields in _NO_THINKING:
                with suppress(Refused):
                    ask(HARMLESS, fields)
                    return fields
            raise
        return current

    def _likelihood(self, text: str, fields: Fields) -> Scored:
        request = {"prompt": text, "echo": True, "logprobs": 1}
        return read_echo(self._post("completions", request | fields))

    def _letter_odds(self, text: str, fields: Fields) -> Scored:
        messages = [{"role": "user", "content": text}]
        request = {"messages": messages, "logprobs": True, "top_logprobs": 20}
        return read_letter_odds(self._post("chat/completions", request | fields))

    def _post(self, path: str, request: Fields) -> Any:
        options = self.judge.server_options
        length = {} if "max_completion_tokens" in options else {"max_tokens": 1}
        shared = {"model": self.judge.model, "temperature": 1} | length
        return self._client.post(path, request | shared | options)

    def _unable(self, refusal: Refused) -> InputError:
        if self.judge.asking == "lift":
            fix = "set judge.asking=choice, or use a server that can, such as vLLM"
        elif isinstance(refusal, NoLetter):
            fix = "use a model whose thinking can be turned off, or judge.asking=lift on vLLM"
        else:
            fix = "set judge.server_options, such as top_logprobs=5 or max_completion_tokens=1"
        return InputError(
            f"The server at {self.judge.url} cannot be asked by {self.judge.asking} ({refusal}): "
            f"{fix}."
        )
