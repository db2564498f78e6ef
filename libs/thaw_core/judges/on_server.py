"""The judge on a server that speaks OpenAI's API."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from thaw_core.errors import InputError, StageError
from thaw_core.judges.engine import LETTERS, Prompt, Reply
from thaw_core.settings import Judge, Resources

KEY_VARIABLE = "THAW_API_KEY"
BYTES_PER_TOKEN = 4
"""The API has no tokenizer to ask, so lengths are estimated."""
BACKOFF_SECONDS = 0.5
_BUSY = (408, 429, *range(500, 600))
_WRONG_SETUP = (401, 403, 404, 405)
# A server reads control tokens, such as <|im_end|> or [INST], wherever they stand.
_DEFUSED = str.maketrans("<>[]", "()()")

Scored = tuple[list[float], int]
"""Values, and the tokens that they took."""


class _Refused(Exception):
    """The server gave no answer to one request. It may be the prompt's fault."""

    def __init__(self, cause: str, is_down: bool = False) -> None:
        super().__init__(cause)
        self.is_down = is_down


class Engine:
    def __init__(self, judge: Judge, resources: Resources, gpus: int) -> None:
        self.judge, self.resources, self.context = judge, resources, judge.prompt_tokens
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has: set it again.")
        retry = Retry(
            total=resources.server_retries,
            status_forcelist=_BUSY,
            allowed_methods=None,
            backoff_factor=BACKOFF_SECONDS,
            backoff_jitter=BACKOFF_SECONDS,
            raise_on_status=False,
        )
        self._session = requests.Session()
        self._session.auth = self._sign
        self._session.mount(str(judge.url), HTTPAdapter(1, resources.server_requests, retry))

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
            replies.append(Reply([start and whole[len(start) :] for whole in wholes], reply.tokens))
        return replies

    def letter_odds(self, groups: Sequence[Sequence[str]]) -> list[Reply]:
        return self._ask_all(self._letter_odds, groups)

    def _ask_all(
        self, ask: Callable[[str], Scored], groups: Sequence[Sequence[str]]
    ) -> list[Reply]:
        failures: list[Exception] = []

        def attempt(text: str) -> Scored:
            try:
                return ([], 0) if failures else self._ask(ask, text.translate(_DEFUSED))
            except (InputError, StageError) as error:
                failures.append(error)
                return [], 0

        with ThreadPoolExecutor(self.resources.server_requests) as pool:
            pending = [[pool.submit(attempt, text) for text in group] for group in groups]
        if failures:
            raise failures[0]
        scored = [[future.result() for future in group] for group in pending]
        return [Reply([v for v, _ in group], sum(n for _, n in group)) for group in scored]

    def _ask(self, ask: Callable[[str], Scored], text: str) -> Scored:
        """A refusal is the prompt's fault only if the server still answers a harmless one."""
        try:
            return ask(text)
        except _Refused:
            pass
        try:
            ask("Say A or B.")
        except _Refused as refusal:
            if refusal.is_down:
                raise StageError(f"the server at {self.judge.url} is down: {refusal}") from None
            raise self._unable(str(refusal)) from None
        return [], 0

    def _likelihood(self, text: str) -> Scored:
        body = self._post("completions", {"prompt": text, "echo": True, "logprobs": 1})
        try:
            count = body["usage"]["prompt_tokens"]
            values = body["choices"][0]["logprobs"]["token_logprobs"]
        except (LookupError, TypeError):
            count, values = 1, []
        if len(values) < count:
            raise _Refused("it does not echo the log-probabilities of a prompt")
        return values[:count], count

    def _letter_odds(self, text: str) -> Scored:
        messages = [{"role": "user", "content": text}]
        request = {"messages": messages, "logprobs": True, "top_logprobs": 20}
        body = self._post("chat/completions", request)
        try:
            top = body["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
            lowest, count = min(each["logprob"] for each in top), body["usage"]["prompt_tokens"]
        except (LookupError, TypeError, ValueError):
            raise _Refused("it gives no log-probabilities") from None
        a, b = ([t["logprob"] for t in top if t["token"].strip() == letter] for letter in LETTERS)
        # The API lists only the likeliest tokens. A letter that it lacks is at most as likely.
        return [max(a, default=lowest) - max(b, default=lowest)] if a or b else [], count

    def _post(self, path: str, request: dict[str, Any]) -> Any:
        try:
            response = self._session.post(
                f"{self.judge.url}/{path}",
                json=request | {"model": self.judge.model, "max_tokens": 1, "temperature": 1},
                timeout=self.resources.server_timeout,
                allow_redirects=False,
            )
            if response.status_code == 200:
                return response.json()
        except requests.JSONDecodeError:
            raise _Refused("its answer is not JSON") from None
        except requests.RequestException as error:
            cause = getattr(error.args[0], "reason", error) if error.args else error
            raise _Refused(self._quoted(str(cause)), is_down=True) from None
        said = f"HTTP {response.status_code} {self._quoted(response.text)}"
        if response.status_code in _WRONG_SETUP or response.is_redirect:
            raise InputError(
                f"{self.judge.url}/{path} answered {said}: check judge.url, judge.model and "
                f"the key in {KEY_VARIABLE}."
            )
        raise _Refused(said, is_down=response.status_code in _BUSY)

    def _unable(self, cause: str) -> InputError:
        other = "choice" if self.judge.asking == "lift" else "lift"
        return InputError(
            f"The server at {self.judge.url} cannot be asked by {self.judge.asking} ({cause}): "
            f"set judge.asking={other}, or use a server that can, such as vLLM."
        )

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _quoted(self, text: str) -> str:
        """A server's words, on one line. It may have repeated the key."""
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:200]
