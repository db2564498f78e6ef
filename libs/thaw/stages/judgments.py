"""Judgments: validate votes against the catalog, and merge them into one choice for each task."""

import ast
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from thaw.annotation.reading import Row, as_text, read_vote_rows
from thaw.reports.phrases import counted, whose
from thaw.runtime.workspace import Workspace
from thaw_core.data.schemas import REJECTED_VOTES, VOTES
from thaw_core.errors import InputError
from thaw_core.similarity.votes import PEOPLE, Vote, find_inattentive, merge_votes, reviewer_key
from thaw_core.stages import progress
from thaw_core.stages.specs.preparing import JudgmentsTask

MAX_CANDIDATES = 16


def run(task: JudgmentsTask, workspace: Workspace) -> None:
    path = task.params.path
    catalog_ids = set(task.inputs.items.read(["item_id"])["item_id"].to_pylist())
    votes, broken = [], []
    for row in read_vote_rows(path):
        if isinstance(vote := parse_vote(row, catalog_ids), Vote):
            votes.append(vote)
        else:
            broken.append((vote, as_text(row)))
    if not votes or len(broken) > max(1, task.params.max_rejected * (len(votes) + len(broken))):
        reason = Counter(reason for reason, _ in broken).most_common(1)[0][0]
        example = next(row for row_reason, row in broken if row_reason == reason)
        raise InputError(
            f"{len(broken):,} of the {len(votes) + len(broken):,} rows of {path} are broken, most "
            f"with '{reason}' as in {example[:150]!r}: mend those, or raise ingest.max_rejected."
        )
    votes, unused = filter_votes(unify_names(votes))
    dropped_reviewers = find_inattentive(votes)
    unused += [
        ("its reviewer failed the checks", v) for v in votes if v.reviewer in dropped_reviewers
    ]
    judgments, reviewers = merge_votes(votes)
    votes = [vote for vote in votes if vote.reviewer not in dropped_reviewers]
    if not len(judgments):
        raise InputError(
            f"{path} holds only attention checks, and answers of reviewers who failed them: "
            "collect more."
        )
    dropped = broken + [(reason, as_text(vars(vote))) for reason, vote in unused]
    labels = ", ".join(sorted({vote.labelled_by for vote in votes}))
    checks = sum(vote.is_check for vote in votes)
    sizes = f"{counted(len(judgments), 'task')}, from {counted(len(votes) - checks, 'vote')}"
    progress.tell(task, f"{sizes}: {whose(labels)}")
    if checks:
        progress.tell(task, f"answers to attention checks, which are not votes: {checks:,}")
    for reason, count in Counter(reason for reason, _ in dropped).items():
        progress.tell(task, f"answers dropped: {reason}: {count:,}")
    rejected = [dict(zip(REJECTED_VOTES.names, each, strict=True)) for each in dropped]
    task.outputs.votes.write(pa.Table.from_pylist(list(map(vars, votes)), VOTES))
    task.outputs.rejected_votes.write(pa.Table.from_pylist(rejected, REJECTED_VOTES))
    task.outputs.reviewers.write(reviewers)
    task.outputs.judgments.write(judgments)


def parse_vote(row: Row, catalog_ids: set[str]) -> Vote | str:
    """Return the row as a vote, or the reason why it is rejected."""
    if isinstance(row, str):
        return "malformed line"
    listed = row.get("candidates")
    if isinstance(listed, str):  # a CSV file holds the list as text
        with suppress(SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
            listed = ast.literal_eval(listed)
    if not isinstance(listed, list) or not 2 <= len(listed) <= MAX_CANDIDATES:
        return f"candidates is not a list of 2 to {MAX_CANDIDATES} ids"
    query, choice, *candidates = map(_to_id, (row.get("query"), row.get("choice"), *listed))
    if "choice" not in row:
        return "no choice"
    if query not in catalog_ids or not catalog_ids.issuperset(candidates):
        return "an item is not in the catalog"
    if len(set(candidates)) < len(candidates):
        return "a candidate is repeated"
    choice = choice if choice in candidates else choice.removesuffix(".0")
    if choice and choice not in candidates:
        return "the choice is not a candidate"
    reviewer, label = _to_id(row.get("reviewer")), _to_id(row.get("labelled_by")).lower()
    return Vote(query, tuple(candidates), choice or None, reviewer or None, label or PEOPLE)


def _to_id(value: Any) -> str:
    """Convert a cell to an id.

    Whole floats lose their ".0", which pandas adds if a column has gaps.
    """
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return "" if value is None else str(int(value) if is_whole else value).strip()


def unify_names(votes: list[Vote]) -> list[Vote]:
    """Give all of a reviewer's votes the commonest spelling of their name."""
    uses = Counter(vote.reviewer for vote in votes if vote.reviewer)
    spellings = {reviewer_key(name): name for name in sorted(uses, key=lambda x: (uses[x], x))}
    return [
        replace(vote, reviewer=spellings[reviewer_key(vote.reviewer)]) if vote.reviewer else vote
        for vote in votes
    ]


def filter_votes(votes: list[Vote]) -> tuple[list[Vote], list[tuple[str, Vote]]]:
    """Return the votes that count, and the dropped ones with reasons. Row order has no effect."""
    has_people = any(vote.labelled_by == PEOPLE for vote in votes)
    kept, dropped, seen = [], [], set()
    for vote in sorted(votes, key=repr):
        key = vote.task, vote.reviewer
        if has_people and vote.labelled_by != PEOPLE:
            dropped.append(("not a person's", vote))
        elif vote.reviewer and key in seen:
            dropped.append(("its reviewer has another vote on the task", vote))
        else:
            kept.append(vote)
            seen.add(key)
    return kept, dropped
