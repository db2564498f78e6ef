"""Decide which task a reviewer sees next. The page is never sent a method's name or an item id."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints

from thaw.annotation.store import VoteStore
from thaw_core.data.hashing import digest
from thaw_core.similarity.proposing import CHECK_EVERY, is_web_url
from thaw_core.similarity.votes import AUTOMATION, PEOPLE, Vote, reviewer_key

FIRST_CHECK = 4
"""How many tasks a reviewer answers before their first attention check."""


class Reviewer(BaseModel):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    is_automated: bool = True
    """The page sends false, unless a program is driving the browser."""

    @property
    def label(self) -> str:
        return AUTOMATION if self.is_automated else PEOPLE

    @property
    def identity(self) -> str:
        return reviewer_key(self.name)


class AnnotationQueue:
    """Hand out review tasks, and store their answers.

    The page refers to a task by a handle, which also hashes the order of its candidates. So if the
    tasks are proposed again while a page is open, that page's answer cannot select the wrong item.

    Args:
        tasks: The rows from `read_review_tasks`.
        store: Where the answers are kept.
        votes_per_task: A task is offered until this many reviewers have answered it.
        folder: Local pictures are served only from within this folder.
    """

    def __init__(
        self, tasks: list[dict[str, Any]], store: VoteStore, votes_per_task: int, folder: Path
    ) -> None:
        self.tasks = {digest([task["task"], task["candidates"]]): task for task in tasks}
        self.handles = {task["task"]: handle for handle, task in self.tasks.items()}
        self.store, self.votes_per_task, self.folder = store, votes_per_task, folder.resolve()
        self.checks = {h for h, task in self.tasks.items() if task["query"] in task["candidates"]}

    def view(self, reviewer: Reviewer, task: str | None = None) -> dict[str, Any]:
        """Return the reviewer's progress, and the items of `task` or else of their next task."""
        stored, identity = self.store.answered(reviewer.label), reviewer.identity
        answered = [(key, self.handles[name]) for key, name in stored if name in self.handles]
        own_answers = [handle for key, handle in answered if key == identity]
        queue = self._pending_tasks(own_answers, Counter(handle for _, handle in answered))
        if task:
            queue = [task, *(name for name in queue if name != task)]
        view: dict[str, Any] = {
            "done": len(own_answers),
            "total": len(own_answers) + len(queue),
            "last": own_answers[-1] if own_answers else None,
            "task": queue[0] if queue else None,
        }
        if queue:
            places = [0, *(1 + n for n in self._candidate_order(reviewer, queue[0]))]
            view["items"] = [self._display_item(queue[0], n) for n in places]
        return view

    def answer(self, reviewer: Reviewer, task: str, key: int) -> bool:
        """Store an answer, and return whether it replaced an earlier one.

        `key` is the candidate's number on this reviewer's screen, or 0 for "none of the above".
        """
        row = self.tasks[task]
        candidates = tuple(row["candidates"][n] for n in self._candidate_order(reviewer, task))
        choice = (None, *candidates)[key]
        return self.store.add(Vote(row["query"], candidates, choice, reviewer.name, reviewer.label))

    def undo(self, reviewer: Reviewer, task: str) -> None:
        self.store.undo(reviewer.label, reviewer.name, self.tasks[task]["task"])

    def picture(self, task: str, place: int) -> Path | None:
        """Return the local picture of a task's item, if it has one. Place 0 is the source."""
        name = self.tasks[task]["shown"][place]["image"]
        if not name or "\0" in name or is_web_url(name):
            return None
        path = (self.folder / name).resolve()
        is_file = os.path.isfile(path)  # noqa: PTH113  Path.is_file raises if a name is too long
        return path if is_file and path.is_relative_to(self.folder) else None

    def _pending_tasks(self, own_answers: list[str], votes: Counter[str]) -> list[str]:
        """Return the tasks that still need votes, with an attention check in every tenth place."""
        done = set(own_answers)
        unanswered = [name for name in self.tasks if name not in done]
        checks, queue = [name for name in reversed(unanswered) if name in self.checks], list[str]()
        for name in unanswered:
            if name not in self.checks and votes[name] < self.votes_per_task:
                if checks and (len(own_answers) + len(queue)) % CHECK_EVERY == FIRST_CHECK:
                    queue.append(checks.pop())
                queue.append(name)
        return queue

    def _candidate_order(self, reviewer: Reviewer, task: str) -> list[int]:
        """Shuffle a task's candidates, in the same way every time for one reviewer."""
        places = range(len(self.tasks[task]["candidates"]))
        return sorted(places, key=lambda place: digest([reviewer.identity, task, place]))

    def _display_item(self, task: str, place: int) -> dict[str, str | None]:
        item = self.tasks[task]["shown"][place]
        if is_web_url(item["image"]):
            return item
        return item | {"image": f"picture/{task}/{place}" if self.picture(task, place) else None}
