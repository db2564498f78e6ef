"""Scores from the log-probabilities in an answer of OpenAI's API."""

import math
from typing import Any, NamedTuple

from thaw_core.llm.backends.base import LETTERS
from thaw_core.llm.backends.client import Refused

MISSING = -9999
"""What OpenAI and vLLM give in place of a log-probability that they do not have."""
MIN_LETTER_PROBABILITY = 0.05
"""If A and B together are less likely than this, the model is not answering the question."""
_RESOLUTION = 1e-9
"""The least probability that unlisted tokens are taken to have, since listed ones are rounded."""


class Scored(NamedTuple):
    values: list[float]
    tokens: int


class NoLetter(Refused):
    """The model's first token is not its answer, as when it starts by thinking."""


def is_known(logprob: object) -> bool:
    return isinstance(logprob, int | float) and logprob > MISSING


def read_echo(body: Any) -> Scored:
    """What a completion echoes for each token of its prompt. Not all of it `is_known`."""
    try:
        count = body["usage"]["prompt_tokens"]
        values = body["choices"][0]["logprobs"]["token_logprobs"][:count]
    except (LookupError, TypeError):
        count, values = 1, []
    if len(values) != count:
        raise Refused("it does not echo the log-probabilities of a prompt")
    return Scored(values, count)


def read_letter_odds(body: Any) -> Scored:
    """[log P(A) - log P(B)] at the first token of a chat completion."""
    try:
        choice, count = body["choices"][0], body["usage"]["prompt_tokens"]
        message = choice.get("message") or {}
        if message.get("reasoning_content") or message.get("reasoning"):
            raise NoLetter("it thinks before it answers")
        if not (tokens := choice["logprobs"]["content"]):
            raise NoLetter("it gives no log-probabilities for a first token")
        listed = tokens[0]["top_logprobs"]
        top = [(each["logprob"], each["token"]) for each in listed if is_known(each["logprob"])]
        a, b = ([value for value, token in top if token.strip() == letter] for letter in LETTERS)
        (lowest, _), (_, likeliest) = min(top), max(top)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise NoLetter("it gives no log-probabilities") from None
    # llama.cpp does not call a thought's first token reasoning if it is white space.
    if not likeliest.strip() or sum(map(math.exp, a + b)) < MIN_LETTER_PROBABILITY:
        raise NoLetter(f"it begins with {likeliest[:20]!r}, and not with a letter")
    # An unlisted letter is no likelier than the last listed token, nor than all that is left.
    left = max(_RESOLUTION, 1 - sum(math.exp(value) for value, _ in top))
    unlisted = min(lowest, math.log(left))
    return Scored([max(a, default=unlisted) - max(b, default=unlisted)], count)
