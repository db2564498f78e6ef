"""Ask an LLM which of two items a user would prefer, by likelihood lift or by an A/B question."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from thaw_core.io.storage import StoredPath
from thaw_core.llm.backends.base import LLMBackend
from thaw_core.llm.cache import CachedResponse, ResponseCache
from thaw_core.llm.prompts import PromptBuilder, Question

LIFT_TEMPERATURE = 4.0
"""Divides a difference in lift to give log-odds.

Lift is a sum over a title's tokens, so even two poor candidates differ by several nats.
"""
SIGNALS = {"lift": ("lift", "tokens gained"), "choice": ("choice",)}
"""The signals that each value of `judge.asking` gives. The blend table stores these names."""
SPOT_CHECKS, SPOT_CHECK_TOLERANCE = 8, 0.25
"""How many unchecked responses are requested again, and the mean difference that is allowed."""
_UNANSWERED = CachedResponse(math.nan, math.nan, 0, 0)


@dataclass(frozen=True)
class JudgeQuery:
    """A user's history and some candidates, all as titles, and the pairs to compare."""

    history: Sequence[str]
    candidates: Sequence[str]
    pairs: Sequence[tuple[int, int]]
    """Positions in `candidates`."""


@dataclass(frozen=True)
class Verdicts:
    """The LLM's results for the pairs of one query."""

    signals: NDArray
    """[pairs, SIGNALS]: the first item's score minus the second's. NaN if there was no answer."""
    answers: list[CachedResponse]

    @property
    def log_odds(self) -> NDArray:
        """The LLM's own log-odds that the first item of each pair beats the second."""
        return self.signals[:, 0]


class PairwiseJudge:
    """Compare pairs of items with an LLM, which is asked only for responses that are not cached.

    Args:
        cache: The response cache, which also holds the judge's settings.
        start_backend: Loads the model. It is called at the first cache miss, if there is one.
    """

    def __init__(self, cache: ResponseCache, start_backend: Callable[[], LLMBackend]) -> None:
        self.cache, self.judge, self._start_backend = cache, cache.judge, start_backend
        self.written: list[StoredPath] = []
        self._has_spot_checked = False

    @cached_property
    def _prompt_builder(self) -> PromptBuilder:
        """The prompt builder. First use loads the model."""
        return PromptBuilder(self.judge, self._start_backend())

    def compare(self, queries: Sequence[JudgeQuery]) -> list[Verdicts]:
        """Return the verdicts for each query."""
        if self.judge.asking == "lift":
            return self._compare_by_lift(queries)
        return self._compare_by_choice(queries)

    def score_baselines(self, titles: Sequence[str]) -> list[CachedResponse]:
        """Score every title after an empty history."""
        return self._get_responses([Question([], [(title,) for title in titles])])[0]

    def _compare_by_lift(self, queries: Sequence[JudgeQuery]) -> list[Verdicts]:
        """Score each candidate by how much likelier its title becomes after the user's history."""
        titles = sorted({title for query in queries for title in query.candidates})
        baselines = {
            title: (answer.value, answer.mass)
            for title, answer in zip(titles, self.score_baselines(titles), strict=True)
        }
        questions = [Question(q.history, [(title,) for title in q.candidates]) for q in queries]
        verdicts = []
        for query, answers in zip(queries, self._get_responses(questions), strict=True):
            scores = np.array([(answer.value, answer.mass) for answer in answers])
            scores -= [baselines[title] for title in query.candidates]
            scores[:, 0] /= LIFT_TEMPERATURE
            first, second = np.array(query.pairs).T
            verdicts.append(Verdicts(scores[first] - scores[second], answers))
        return verdicts

    def _compare_by_choice(self, queries: Sequence[JudgeQuery]) -> list[Verdicts]:
        """Ask "A or B?" in both orders and average the log-odds, which cancels position bias."""
        questions = []
        for query in queries:
            pairs = [(query.candidates[a], query.candidates[b]) for a, b in query.pairs]
            options = [option for pair in pairs for option in (pair, pair[::-1])]
            questions.append(Question(query.history, options))
        if not self._has_spot_checked:
            self._spot_check(questions)
        verdicts = []
        for answers in self._get_responses(questions):
            odds = np.array([answer.value for answer in answers])
            verdicts.append(Verdicts((odds[0::2] - odds[1::2])[:, None] / 2, answers))
        return verdicts

    def _spot_check(self, questions: Sequence[Question]) -> None:
        """Request a few unchecked responses again, and ignore them all if the model disagrees."""
        unchecked = (
            (Question(question.history, [option]), answer.value)
            for question in questions
            for option in question.options
            if (answer := self.cache.get(self.cache.key(question.history, option)))
            and self.cache.is_unchecked(answer)
        )
        if sample := list(islice(unchecked, SPOT_CHECKS)):
            to_ask, stored = zip(*sample, strict=True)
            differences = np.subtract(
                [answer.value for answer in self._query_backend(to_ask)], stored
            )
            if not np.abs(differences).mean() < SPOT_CHECK_TOLERANCE:  # NaN if one went unanswered
                self.cache.ignore_unchecked()
            self._has_spot_checked = True

    def _get_responses(self, questions: Sequence[Question]) -> list[list[CachedResponse]]:
        """Return a response for each option of each question, querying the model on a miss."""
        keys = [[self.cache.key(q.history, option) for option in q.options] for q in questions]
        missing: dict[tuple[str, ...], dict[str, tuple[str, ...]]] = {}
        for question, question_keys in zip(questions, keys, strict=True):
            for option, key in zip(question.options, question_keys, strict=True):
                if self.cache.get(key) is None:
                    missing.setdefault(tuple(question.history), {})[key] = option
        if missing:
            to_ask = [
                Question(history, [*options.values()]) for history, options in missing.items()
            ]
            missing_keys = [key for options in missing.values() for key in options]
            new = zip(missing_keys, self._query_backend(to_ask), strict=True)
            if usable := {key: answer for key, answer in new if math.isfinite(answer.value)}:
                self.written.append(self.cache.add(usable))
        return [
            [self.cache.get(key) or _UNANSWERED for key in question_keys] for question_keys in keys
        ]

    def _query_backend(self, questions: Sequence[Question]) -> list[CachedResponse]:
        """Run the model, and return one flat list with a response for each option."""
        prompts, is_lift = self._prompt_builder, self.judge.asking == "lift"
        backend, started = prompts.backend, time.perf_counter()
        if is_lift:
            replies = backend.score_continuations([prompts.lift_prompt(q) for q in questions])
        else:
            replies = backend.score_choices([prompts.choice_messages(q) for q in questions])
        seconds = time.perf_counter() - started
        seconds_per_token = seconds / max(1, sum(reply.tokens for reply in replies))
        responses = []
        for reply in replies:
            tokens = reply.tokens / len(reply.values)
            for values in reply.values:
                value = sum(values) if values else math.nan
                mass = sum(map(math.exp if is_lift else expit, values))
                responses.append(CachedResponse(value, mass, tokens, tokens * seconds_per_token))
        return responses
