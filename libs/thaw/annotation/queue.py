"""Which task a reviewer sees next. Nothing that leaves here names a method or an item's id."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints

from thaw.annotation.store import VoteStore
from thaw_core.data.hashing import digest
from thaw_core.similarity.proposing import CHECK_EVERY, is_on_the_web
from thaw_core.similarity.votes import AUTOMATION, PEOPLE, Vote, reviewer_key

FIRST_CHECK = 4


class Reviewer(BaseModel):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    is_automated: bool = True
    """The page says false unless a program drives the browser."""

    @property
    def label(self) -> str:
        return AUTOMATION if self.is_automated else PEOPLE

    @property
    def identity(self) -> str:
        return reviewer_key(self.name)


class AnnotationQueue:
    """Hands out tasks and takes their answers.

    A page knows a task by a handle, which covers the order of its candidates. So a page that was
    open before the tasks were proposed again cannot have its number taken for another item.
    """

    def __init__(
        self, tasks: list[dict[str, Any]], store: VoteStore, votes: int, folder: Path
    ) -> None:
        """Pictures that are files lie within `folder`."""
        self.tasks = {digest([task["task"], task["candidates"]]): task for task in tasks}
        self.handles = {task["task"]: handle for handle, task in self.tasks.items()}
        self.store, self.votes, self.folder = store, votes, folder.resolve()
        self.checks = {h for h, task in self.tasks.items() if task["query"] in task["candidates"]}

    def view(self, reviewer: Reviewer, task: str | None = None) -> dict[str, Any]:
        """This task, or else the reviewer's next."""
        stored, identity = self.store.answered(reviewer.label), reviewer.identity
        answered = [(who, self.handles[name]) for who, name in stored if name in self.handles]
        theirs = [handle for who, handle in answered if who == identity]
        queue = self._queue(theirs, Counter(handle for _, handle in answered))
        if task:
            queue = [task, *(name for name in queue if name != task)]
        view: dict[str, Any] = {
            "done": len(theirs),
            "total": len(theirs) + len(queue),
            "last": theirs[-1] if theirs else None,
            "task": queue[0] if queue else None,
        }
        if queue:
            places = [0, *(1 + n for n in self._order(reviewer, queue[0]))]
            view["items"] = [self._shown(queue[0], n) for n in places]
        return view

    def answer(self, reviewer: Reviewer, task: str, key: int) -> bool:
        """Store an answer, and say whether it replaced one.

        `key` is a candidate's number on this reviewer's screen, or 0 for none.
        """
        row = self.tasks[task]
        candidates = tuple(row["candidates"][n] for n in self._order(reviewer, task))
        choice = (None, *candidates)[key]
        return self.store.add(Vote(row["query"], candidates, choice, reviewer.name, reviewer.label))

    def undo(self, reviewer: Reviewer, task: str) -> None:
        self.store.undo(reviewer.label, reviewer.name, self.tasks[task]["task"])

    def picture(self, task: str, place: int) -> Path | None:
        name = self.tasks[task]["shown"][place]["image"]
        if not name or "\0" in name or is_on_the_web(name):
            return None
        path = (self.folder / name).resolve()
        is_file = os.path.isfile(path)  # noqa: PTH113  Path.is_file raises if a name is too long
        return path if is_file and path.is_relative_to(self.folder) else None

    def _queue(self, theirs: list[str], votes: Counter[str]) -> list[str]:
        """The tasks that still want votes, with an attention check at every tenth place."""
        done = set(theirs)
        left = [name for name in self.tasks if name not in done]
        checks, queue = [name for name in reversed(left) if name in self.checks], list[str]()
        for name in left:
            if name not in self.checks and votes[name] < self.votes:
                if checks and (len(theirs) + len(queue)) % CHECK_EVERY == FIRST_CHECK:
                    queue.append(checks.pop())
                queue.append(name)
        return queue

    def _order(self, reviewer: Reviewer, task: str) -> list[int]:
        places = range(len(self.tasks[task]["candidates"]))
        return sorted(places, key=lambda place: digest([reviewer.identity, task, place]))

    def _shown(self, task: str, place: int) -> dict[str, str | None]:
        item = self.tasks[task]["shown"][place]
        if is_on_the_web(item["image"]):
            return item
        return item | {"image": f"picture/{task}/{place}" if self.picture(task, place) else None}
