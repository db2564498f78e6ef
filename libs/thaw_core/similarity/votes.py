"""Several reviewers' votes on a task become one judgment, weighted by their reliability.

This is Dawid and Skene's model with one number for each reviewer: the chance that they know the
answer, and do not pick at random. Candidates are shuffled, so a confusion matrix would say no more.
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
_ROUNDS = 30


@dataclass(frozen=True)
class Vote:
    query: str
    candidates: tuple[str, ...]
    choice: str | None
    """None is "none of the above"."""
    reviewer: str | None = None
    labelled_by: str = PEOPLE

    @property
    def task(self) -> str:
        return task_name(self.query, self.candidates)

    @property
    def is_check(self) -> bool:
        """An attention check offers the source item itself."""
        return self.query in self.candidates


def task_name(query: str, candidates: Sequence[str]) -> str:
    return digest([query, sorted(candidates)])


def reviewer_key(name: str) -> str:
    """What the spellings of one name share: case, spacing and Unicode form do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def inattentive(votes: Sequence[Vote]) -> set[str | None]:
    """The reviewers who failed more than half of their checks, and more than one."""
    return {
        reviewer
        for reviewer, (_, checks, failed) in _tallies(votes).items()
        if reviewer is not None and failed > max(1, checks / 2)
    }


def merged(votes: Sequence[Vote]) -> tuple[pa.Table, pa.Table]:
    """The JUDGMENTS and the REVIEWERS. Votes with no reviewer count as those of one."""
    tallies, barred = _tallies(votes), inattentive(votes)
    named = [(vote.task, vote) for vote in votes if vote.reviewer not in barred]
    first = dict(sorted(named, key=lambda pair: pair[0]))
    tasks, reviewers = ({name: n for n, name in enumerate(names)} for names in (first, tallies))
    options: list[list[str | None]] = [[*sorted(v.candidates), None] for v in first.values()]
    rows = [(tasks[t], reviewers[v.reviewer], options[tasks[t]].index(v.choice)) for t, v in named]
    task, reviewer, option = np.array(sorted(rows), np.int64).reshape(-1, 3).T
    possible = np.zeros((len(options), max(map(len, options), default=1)), bool)
    for row, vote, its in zip(possible, first.values(), options, strict=True):
        row[its.index(vote.query) if vote.is_check else slice(len(its))] = True
    sizes = np.array(list(map(len, options)), np.int64)
    beliefs, reliability = _beliefs(possible, sizes, task, reviewer, option, len(reviewers))
    is_best = np.isclose(beliefs, beliefs.max(axis=1, keepdims=True), rtol=1e-9, atol=0)
    counts = np.bincount(task, minlength=len(options))
    judgments = [
        {
            "task": name,
            "query": vote.query,
            "candidates": its[:-1],
            "choice": _choice(name, its, best),
            "shares": (best / best.sum())[: len(its) - 1],
            "votes": count,
            "labelled_by": vote.labelled_by,
            "is_tied": best.sum() > 1,
        }
        for (name, vote), its, best, count in zip(
            first.items(), options, is_best, counts, strict=True
        )
        if not vote.is_check
    ]
    people = [
        {"reviewer": name, "votes": count, "checks": checks, "failed_checks": failed}
        | {"reliability": value, "is_dropped": name in barred}
        | ({"votes": 0, "reliability": 0} if name in barred else {})
        for (name, (count, checks, failed)), value in zip(tallies.items(), reliability, strict=True)
    ]
    return pa.Table.from_pylist(judgments, JUDGMENTS), pa.Table.from_pylist(people, REVIEWERS)


def _choice(task: str, options: list[str | None], is_best: NDArray) -> str | None:
    """The best option. A hash settles a tie, so that it favours neither an id nor "none"."""
    return min((options[n] for n in np.flatnonzero(is_best)), key=lambda x: digest([task, x]))


def _tallies(votes: Sequence[Vote]) -> dict[str | None, NDArray]:
    """Each reviewer's votes on tasks, checks and failed checks."""
    names = sorted({vote.reviewer for vote in votes}, key=lambda name: name or "")
    tallies = {name: np.zeros(3, np.int64) for name in names}
    for vote in votes:
        tallies[vote.reviewer] += (0, 1, vote.choice != vote.query) if vote.is_check else (1, 0, 0)
    return tallies


def _beliefs(
    possible: NDArray, sizes: NDArray, task: NDArray, reviewer: NDArray, option: NDArray, count: int
) -> tuple[NDArray, NDArray]:
    """By expectation-maximisation: each option's chance of being right, and each reliability."""
    reliability, guess = np.full(count, 0.5), 1 / sizes[task]
    for _ in range(_ROUNDS):
        knows = reliability[reviewer]
        if_right, if_wrong = knows + (1 - knows) * guess, (1 - knows) * guess
        logits = np.where(possible, 0.0, -np.inf)
        np.add.at(logits, (task, option), np.log(if_right / if_wrong))
        beliefs = softmax(logits, axis=1)
        knew = np.bincount(reviewer, beliefs[task, option] * knows / if_right, count)
        reliability = (knew + 1) / (np.bincount(reviewer, minlength=count) + 2)
    return beliefs, reliability
