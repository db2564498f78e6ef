"""Parse the log-probabilities in responses of the OpenAI API."""

import math
from typing import Any, NamedTuple

from thaw_core.llm.backends.base import LETTERS
from thaw_core.llm.backends.client import RequestRefused

MISSING = -9999
"""The placeholder that OpenAI and vLLM return for a log-probability that they do not have."""
MIN_LETTER_PROBABILITY = 0.05
"""If A and B together are less likely than this, the model is not answering the question."""
_RESOLUTION = 1e-9
"""A floor for the total probability of unlisted tokens, since the listed values are rounded."""


class ScoredRequest(NamedTuple):
    """The scores from one request, and the number of tokens in its prompt."""

    values: list[float]
    tokens: int


class NoLetterAnswer(RequestRefused):
    """The model's first token is not its answer, as when it starts by thinking."""


def is_known(logprob: object) -> bool:
    """Whether a log-probability is a real value, rather than null or a placeholder."""
    return isinstance(logprob, int | float) and logprob > MISSING


def read_echo(body: Any) -> ScoredRequest:
    """Return the echoed log-probability of each prompt token. Some may fail `is_known`.

    Raises:
        RequestRefused: The server does not echo log-probabilities.
    """
    try:
        count = body["usage"]["prompt_tokens"]
        values = body["choices"][0]["logprobs"]["token_logprobs"][:count]
    except (LookupError, TypeError):
        count, values = 1, []
    if len(values) != count:
        raise RequestRefused("it does not echo the log-probabilities of a prompt")
    return ScoredRequest(values, count)


def read_letter_odds(body: Any) -> ScoredRequest:
    """Return [log P(A) - log P(B)] at the first token of a chat completion.

    Raises:
        NoLetterAnswer: The first token has no log-probabilities, or is not the model's answer.
    """
    try:
        choice, count = body["choices"][0], body["usage"]["prompt_tokens"]
        message = choice.get("message") or {}
        if message.get("reasoning_content") or message.get("reasoning"):
            raise NoLetterAnswer("it thinks before it answers")
        if not (tokens := choice["logprobs"]["content"]):
            raise NoLetterAnswer("it gives no log-probabilities for a first token")
        listed = tokens[0]["top_logprobs"]
        top = [(each["logprob"], each["token"]) for each in listed if is_known(each["logprob"])]
        a, b = ([value for value, token in top if token.strip() == letter] for letter in LETTERS)
        (lowest, _), (_, likeliest) = min(top), max(top)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise NoLetterAnswer("it gives no log-probabilities") from None
    # llama.cpp does not report reasoning if the reasoning's first token is white space.
    if not likeliest.strip() or sum(map(math.exp, a + b)) < MIN_LETTER_PROBABILITY:
        raise NoLetterAnswer(f"it begins with {likeliest[:20]!r}, and not with a letter")
    # An unlisted letter is no likelier than the last listed token, or than all unlisted ones.
    remaining = max(_RESOLUTION, 1 - sum(math.exp(value) for value, _ in top))
    unlisted = min(lowest, math.log(remaining))
    return ScoredRequest([max(a, default=unlisted) - max(b, default=unlisted)], count)
