"""Which task a reviewer sees next. Nothing that leaves here names a method or an item's id."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints

from thaw.reviewing.store import Store
from thaw_core.hashing import digest
from thaw_core.similar.proposing import CHECK_EVERY, is_on_the_web
from thaw_core.similar.votes import AUTOMATION, PEOPLE, Vote

FIRST_CHECK = 4


class Reviewer(BaseModel):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    is_automated: bool = True
    """The page says false unless a program drives the browser."""

    @property
    def label(self) -> str:
        return AUTOMATION if self.is_automated else PEOPLE


class Desk:
    def __init__(self, tasks: list[dict[str, Any]], store: Store, votes: int, folder: Path) -> None:
        """Pictures that are files lie within `folder`."""
        self.tasks = {task["task"]: task for task in tasks}
        self.store, self.votes, self.folder = store, votes, folder.resolve()
        self.checks = {task["task"] for task in tasks if task["query"] in task["candidates"]}

    def view(self, reviewer: Reviewer, task: str | None = None) -> dict[str, Any]:
        """This task, or else the reviewer's next."""
        answered = self.store.answered(reviewer.label)
        theirs = [name for who, name in answered if who == reviewer.name and name in self.tasks]
        queue = self._queue(theirs, Counter(name for _, name in answered))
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

    def answer(self, reviewer: Reviewer, task: str, key: int) -> None:
        """`key` is a candidate's number on this reviewer's screen, or 0 for none."""
        row = self.tasks[task]
        candidates = tuple(row["candidates"][n] for n in self._order(reviewer, task))
        choice = (None, *candidates)[key]
        self.store.add(Vote(row["query"], candidates, choice, reviewer.name, reviewer.label))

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
        return sorted(places, key=lambda place: digest([reviewer.name, task, place]))

    def _shown(self, task: str, place: int) -> dict[str, str | None]:
        item = self.tasks[task]["shown"][place]
        if is_on_the_web(item["image"]):
            return item
        return item | {"image": f"picture/{task}/{place}" if self.picture(task, place) else None}
