"""The backend for a server with an OpenAI-compatible API."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from thaw_core.errors import InputError, StageError
from thaw_core.llm.backends.base import Prompt, Reply
from thaw_core.llm.backends.client import RequestRefused, ServerClient, ServerUnavailable
from thaw_core.llm.backends.logprobs import (
    NoLetterAnswer,
    ScoredRequest,
    is_known,
    read_echo,
    read_letter_odds,
)
from thaw_core.settings import Judge, Resources

BYTES_PER_TOKEN = 4
"""The API offers no tokenizer, so lengths in tokens are estimated from bytes."""
PROBE_PROMPT = "Which is a fruit?\nA: apple\nB: brick\nAnswer with the letter A or B alone."
"""Sent after a failure, to tell a bad prompt from a broken server."""
# A server would parse control tokens such as <|im_end|> or [INST] even inside a title.
_ESCAPE_CONTROL_TOKENS = str.maketrans("<>[]", "()()")

Fields = dict[str, Any]
Send = Callable[[str, Fields], ScoredRequest]
"""Sends one text, with extra request fields, and parses the response."""

_NO_THINKING: tuple[Fields, ...] = (
    {"chat_template_kwargs": {"enable_thinking": False}},  # vLLM and llama.cpp
    {"reasoning_effort": "none"},  # Ollama and OpenAI
)
"""Request fields that turn reasoning off.

They are sent only after a model has been seen to reason, because OpenAI rejects unknown fields.
"""


class OpenAIBackend:
    """An `LLMBackend` that sends one request for each text, several at a time."""

    def __init__(self, judge: Judge, resources: Resources) -> None:
        self.judge, self.resources, self.max_prompt_tokens = judge, resources, judge.prompt_tokens
        self._client = ServerClient(str(judge.url), resources)
        self._no_thinking: Fields = {}

    def count_tokens(self, text: str) -> int:
        return math.ceil(len(text.encode()) / BYTES_PER_TOKEN)

    def truncate(self, text: str, tokens: int) -> str:
        return text.encode()[: tokens * BYTES_PER_TOKEN].decode(errors="ignore")

    def score_continuations(self, prompts: Sequence[Prompt]) -> list[Reply]:
        """Score whole texts, and the prompt alone to learn how many tokens are the prompt's."""
        texts = [
            [p.text + continuation for continuation in ("", *p.continuations)] for p in prompts
        ]
        replies = []
        for reply in self._send_all(self._request_echo, texts):
            start, *wholes = reply.values
            continuations = [start and whole[len(start) :] for whole in wholes]
            known = [values if all(map(is_known, values)) else [] for values in continuations]
            replies.append(Reply(known, reply.tokens))
        return replies

    def score_choices(self, groups: Sequence[Sequence[str]]) -> list[Reply]:
        return self._send_all(self._request_letter_odds, groups)

    def _send_all(self, send: Send, groups: Sequence[Sequence[str]]) -> list[Reply]:
        """Send all texts concurrently. After a fatal error, skip the rest and raise it."""
        failures: list[Exception] = []

        def attempt(text: str) -> ScoredRequest:
            try:
                return (
                    ScoredRequest([], 0)
                    if failures
                    else self._send_one(send, text.translate(_ESCAPE_CONTROL_TOKENS))
                )
            except (InputError, StageError) as error:
                failures.append(error)
                return ScoredRequest([], 0)

        with ThreadPoolExecutor(self.resources.server_requests) as pool:
            pending = [[pool.submit(attempt, text) for text in group] for group in groups]
        if failures:
            raise failures[0]
        scored = [[future.result() for future in group] for group in pending]
        return [Reply([v for v, _ in group], sum(n for _, n in group)) for group in scored]

    def _send_one(self, send: Send, text: str) -> ScoredRequest:
        """Send one text. If it is refused but the probe is answered, return no scores for it."""
        sent = self._no_thinking
        with suppress(RequestRefused):
            return send(text, sent)
        try:
            self._no_thinking = self._probe(send)
        except ServerUnavailable as refusal:
            raise StageError(f"the server at {self.judge.url} is down: {refusal}") from None
        except RequestRefused as refusal:
            raise self._unsupported_error(refusal) from None
        return ScoredRequest([], 0) if self._no_thinking == sent else self._send_one(send, text)

    def _probe(self, send: Send) -> Fields:
        """Return the request fields with which the server answers the probe, or raise."""
        current = self._no_thinking
        try:
            send(PROBE_PROMPT, current)
        except NoLetterAnswer:
            for fields in _NO_THINKING:
                with suppress(RequestRefused):
                    send(PROBE_PROMPT, fields)
                    return fields
            raise
        return current

    def _request_echo(self, text: str, fields: Fields) -> ScoredRequest:
        request = {"prompt": text, "echo": True, "logprobs": 1}
        return read_echo(self._post("completions", request | fields))

    def _request_letter_odds(self, text: str, fields: Fields) -> ScoredRequest:
        messages = [{"role": "user", "content": text}]
        request = {"messages": messages, "logprobs": True, "top_logprobs": 20}
        return read_letter_odds(self._post("chat/completions", request | fields))

    def _post(self, path: str, request: Fields) -> Any:
        options = self.judge.server_options
        length = {} if "max_completion_tokens" in options else {"max_tokens": 1}
        shared = {"model": self.judge.model, "temperature": 1} | length
        return self._client.post(path, request | shared | options)

    def _unsupported_error(self, refusal: RequestRefused) -> InputError:
        if self.judge.asking == "lift":
            fix = "set judge.asking=choice, or use a server that can, such as vLLM"
        elif isinstance(refusal, NoLetterAnswer):
            fix = "use a model whose thinking can be turned off, or judge.asking=lift on vLLM"
        else:
            fix = "set judge.server_options, such as top_logprobs=5 or max_completion_tokens=1"
        return InputError(
            f"The server at {self.judge.url} cannot be asked by {self.judge.asking} ({refusal}): "
            f"{fix}."
        )
