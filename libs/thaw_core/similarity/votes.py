"""Merge several reviewers' votes on a task into one judgment, weighted by their reliability.

This is the one-coin Dawid-Skene model. Each reviewer has one parameter: the probability that they
know the answer rather than pick at random. Candidates are shown in a shuffled order, so a full
confusion matrix would add nothing.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import softmax

from thaw_core.data.hashing import digest
from thaw_core.data.schemas import JUDGMENTS, REVIEWERS

PEOPLE, AUTOMATION = "people", "automation"
_EM_ITERATIONS = 30


@dataclass(frozen=True)
class Vote:
    """One reviewer's answer to one task. `query` is the id of the source item."""

    query: str
    candidates: tuple[str, ...]
    choice: str | None
    """The chosen candidate, or None for "none of the above"."""
    reviewer: str | None = None
    labelled_by: str = PEOPLE

    @property
    def task(self) -> str:
        return task_name(self.query, self.candidates)

    @property
    def is_check(self) -> bool:
        """Whether the task is an attention check, which has the source among its candidates."""
        return self.query in self.candidates


def task_name(query: str, candidates: Sequence[str]) -> str:
    """Return a task's id, which does not depend on the order of its candidates."""
    return digest([query, sorted(candidates)])


def reviewer_key(name: str) -> str:
    """Normalise a reviewer's name, ignoring case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_inattentive(votes: Sequence[Vote]) -> set[str | None]:
    """Return the reviewers who failed more than one attention check, and over half of theirs."""
    return {
        reviewer
        for reviewer, (_, checks, failed) in _tally_votes(votes).items()
        if reviewer is not None and failed > max(1, checks / 2)
    }


def merge_votes(votes: Sequence[Vote]) -> tuple[pa.Table, pa.Table]:
    """Return the judgments table and the reviewers table.

    Inattentive reviewers' votes are dropped. Votes with no reviewer count as one reviewer's.
    """
    tallies, dropped_reviewers = _tally_votes(votes), find_inattentive(votes)
    kept = [(vote.task, vote) for vote in votes if vote.reviewer not in dropped_reviewers]
    vote_of_task = dict(sorted(kept, key=lambda pair: pair[0]))
    tasks, reviewers = (
        {name: n for n, name in enumerate(names)} for names in (vote_of_task, tallies)
    )
    options: list[list[str | None]] = [[*sorted(v.candidates), None] for v in vote_of_task.values()]
    rows = [(tasks[t], reviewers[v.reviewer], options[tasks[t]].index(v.choice)) for t, v in kept]
    task, reviewer, option = np.array(sorted(rows), np.int64).reshape(-1, 3).T
    possible = np.zeros((len(options), max(map(len, options), default=1)), bool)
    for row, vote, task_options in zip(possible, vote_of_task.values(), options, strict=True):
        row[task_options.index(vote.query) if vote.is_check else slice(len(task_options))] = True
    sizes = np.array(list(map(len, options)), np.int64)
    posteriors, reliability = _run_em(possible, sizes, task, reviewer, option, len(reviewers))
    is_best = np.isclose(posteriors, posteriors.max(axis=1, keepdims=True), rtol=1e-9, atol=0)
    counts = np.bincount(task, minlength=len(options))
    judgments = [
        {
            "task": name,
            "query": vote.query,
            "candidates": task_options[:-1],
            "choice": _pick_choice(name, task_options, best),
            "shares": (best / best.sum())[: len(task_options) - 1],
            "votes": count,
            "labelled_by": vote.labelled_by,
            "is_tied": best.sum() > 1,
        }
        for (name, vote), task_options, best, count in zip(
            vote_of_task.items(), options, is_best, counts, strict=True
        )
        if not vote.is_check
    ]
    reviewer_rows = [
        {"reviewer": name, "votes": count, "checks": checks, "failed_checks": failed}
        | {"reliability": value, "is_dropped": name in dropped_reviewers}
        | ({"votes": 0, "reliability": 0} if name in dropped_reviewers else {})
        for (name, (count, checks, failed)), value in zip(tallies.items(), reliability, strict=True)
    ]
    return pa.Table.from_pylist(judgments, JUDGMENTS), pa.Table.from_pylist(
        reviewer_rows, REVIEWERS
    )


def _pick_choice(task: str, options: list[str | None], is_best: NDArray) -> str | None:
    """Return the best option. A hash breaks ties, so that no id, nor "none", is favoured."""
    return min((options[n] for n in np.flatnonzero(is_best)), key=lambda x: digest([task, x]))


def _tally_votes(votes: Sequence[Vote]) -> dict[str | None, NDArray]:
    """Count each reviewer's votes, attention checks and failed checks."""
    names = sorted({vote.reviewer for vote in votes}, key=lambda name: name or "")
    tallies = {name: np.zeros(3, np.int64) for name in names}
    for vote in votes:
        tallies[vote.reviewer] += (0, 1, vote.choice != vote.query) if vote.is_check else (1, 0, 0)
    return tallies


def _run_em(
    possible: NDArray, sizes: NDArray, task: NDArray, reviewer: NDArray, option: NDArray, count: int
) -> tuple[NDArray, NDArray]:
    """Return each option's posterior and each reviewer's reliability, by expectation-maximisation.

    Args:
        possible: [tasks, options]: which options can be the right answer.
        sizes: Each task's number of options.
        task: Each vote's task.
        reviewer: Each vote's reviewer.
        option: Each vote's option.
        count: The number of reviewers.
    """
    reliability, guess = np.full(count, 0.5), 1 / sizes[task]
    for _ in range(_EM_ITERATIONS):
        knows = reliability[reviewer]
        if_right, if_wrong = knows + (1 - knows) * guess, (1 - knows) * guess
        logits = np.where(possible, 0.0, -np.inf)
        np.add.at(logits, (task, option), np.log(if_right / if_wrong))
        posteriors = softmax(logits, axis=1)
        expected_known = np.bincount(reviewer, posteriors[task, option] * knows / if_right, count)
        reliability = (expected_known + 1) / (np.bincount(reviewer, minlength=count) + 2)
    return posteriors, reliability
