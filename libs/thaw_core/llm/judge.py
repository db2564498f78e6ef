"""The two ways of asking which of two items a user would prefer. Nothing is asked twice."""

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
"""Lifts are sums over a title's tokens, and differ by several nats even between poor guesses."""
SIGNALS = {
    "lift": ("lift", "tokens gained", "tokens gained on typical lists"),
    "choice": ("choice",),
}
SPOT_CHECKS, SPOT_CHECK_TOLERANCE = 8, 0.25
"""How many unchecked answers are asked for again, and by how much they may differ on average."""
_UNANSWERED = CachedResponse(math.nan, math.nan, 0, 0)

Histories = Sequence[Sequence[str]]


@dataclass(frozen=True)
class JudgeQuery:
    history: Sequence[str]
    candidates: Sequence[str]
    pairs: Sequence[tuple[int, int]]
    """Positions in `candidates`."""


@dataclass(frozen=True)
class Verdicts:
    """What the LLM made of one query."""

    signals: NDArray
    """[pairs, SIGNALS]: by how much the first item is ahead. NaN where there was no answer."""
    answers: list[CachedResponse]

    @property
    def log_odds(self) -> NDArray:
        """The LLM's own, that the first item of each pair beats the second."""
        return self.signals[:, 0]


class PairwiseJudge:
    def __init__(self, answers: ResponseCache, start: Callable[[], LLMBackend]) -> None:
        self.answers, self.judge, self._start = answers, answers.judge, start
        self.written: list[StoredPath] = []
        self._has_spot_checked = False

    @cached_property
    def _wording(self) -> PromptBuilder:
        """The model loads only if an answer is missing."""
        return PromptBuilder(self.judge, self._start())

    def verdicts(self, queries: Sequence[JudgeQuery], typical: Histories) -> list[Verdicts]:
        if self.judge.asking == "lift":
            return self._by_lift(queries, typical)
        return self._by_choice(queries)

    def baselines(self, titles: Sequence[str], typical: Histories) -> list[list[CachedResponse]]:
        """Each title after an empty list, then after each typical one."""
        options = [(title,) for title in titles]
        return self._ask([Question(history, options) for history in ([], *typical)])

    def _by_lift(self, queries: Sequence[JudgeQuery], typical: Histories) -> list[Verdicts]:
        """How much likelier a title becomes after the list of the user's items.

        Any list of a catalog's titles makes some of them likelier, by its style alone. So one
        signal measures from the median over a few typical lists.
        """
        titles = sorted({title for query in queries for title in query.candidates})
        baselines = {}
        for title, alone, *others in zip(titles, *self.baselines(titles, typical), strict=True):
            usual = np.median([answer.mass for answer in others or [alone]])
            baselines[title] = alone.value, alone.mass, usual
        questions = [Question(q.history, [(title,) for title in q.candidates]) for q in queries]
        found = []
        for query, answers in zip(queries, self._ask(questions), strict=True):
            scores = np.array([(answer.value, answer.mass, answer.mass) for answer in answers])
            scores -= [baselines[title] for title in query.candidates]
            scores[:, 0] /= LIFT_TEMPERATURE
            first, second = np.array(query.pairs).T
            found.append(Verdicts(scores[first] - scores[second], answers))
        return found

    def _by_choice(self, queries: Sequence[JudgeQuery]) -> list[Verdicts]:
        """Both orders' log-odds are averaged, which cancels a model's liking for one letter."""
        questions = []
        for query in queries:
            pairs = [(query.candidates[a], query.candidates[b]) for a, b in query.pairs]
            options = [option for pair in pairs for option in (pair, pair[::-1])]
            questions.append(Question(query.history, options))
        if not self._has_spot_checked:
            self._spot_check(questions)
        found = []
        for answers in self._ask(questions):
            odds = np.array([answer.value for answer in answers])
            found.append(Verdicts((odds[0::2] - odds[1::2])[:, None] / 2, answers))
        return found

    def _spot_check(self, questions: Sequence[Question]) -> None:
        """Ignore all unchecked answers, unless the model gives a few of them again."""
        unchecked = (
            (Question(question.history, [option]), answer.value)
            for question in questions
            for option in question.options
            if (answer := self.answers.get(self.answers.key(question.history, option)))
            and self.answers.is_unchecked(answer)
        )
        if sample := list(islice(unchecked, SPOT_CHECKS)):
            asked, stored = zip(*sample, strict=True)
            gaps = np.subtract([answer.value for answer in self._pay(asked)], stored)
            if not np.abs(gaps).mean() < SPOT_CHECK_TOLERANCE:  # NaN if one went unanswered
                self.answers.ignore_unchecked()
            self._has_spot_checked = True

    def _ask(self, questions: Sequence[Question]) -> list[list[CachedResponse]]:
        keys = [[self.answers.key(q.history, option) for option in q.options] for q in questions]
        missing: dict[tuple[str, ...], dict[str, tuple[str, ...]]] = {}
        for question, its_keys in zip(questions, keys, strict=True):
            for option, key in zip(question.options, its_keys, strict=True):
                if self.answers.get(key) is None:
                    missing.setdefault(tuple(question.history), {})[key] = option
        if missing:
            asked = [Question(history, [*options.values()]) for history, options in missing.items()]
            new = zip(
                (k for keyed in missing.values() for k in keyed), self._pay(asked), strict=True
            )
            if usable := {key: answer for key, answer in new if math.isfinite(answer.value)}:
                self.written.append(self.answers.add(usable))
        return [[self.answers.get(key) or _UNANSWERED for key in its_keys] for its_keys in keys]

    def _pay(self, questions: Sequence[Question]) -> list[CachedResponse]:
        wording = self._wording
        started = time.perf_counter()
        if self.judge.asking == "lift":
            replies = wording.engine.likelihoods([wording.continuations(q) for q in questions])
        else:
            replies = wording.engine.letter_odds([wording.messages(q) for q in questions])
        pace = (time.perf_counter() - started) / max(1, sum(reply.tokens for reply in replies))
        answers = []
        for reply in replies:
            share = reply.tokens / len(reply.values)
            for values in reply.values:
                mass = sum(map(math.exp if self.judge.asking == "lift" else expit, values))
                answers.append(
                    CachedResponse(sum(values) if values else math.nan, mass, share, share * pace)
                )
        return answers
