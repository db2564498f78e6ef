"""How far a task is, kept in its scratch folder, where any node can write it."""

from time import monotonic

from pydantic import BaseModel

from thaw_core.stages.task import Task

_PROGRESS, _TOLD = "progress.json", "told.txt"
_EVERY_SECONDS = 1
_reported: dict[str, float] = {}


class Progress(BaseModel):
    done: float
    total: float
    detail: str = ""


def report(task: Task, done: float, total: float, detail: str = "") -> None:
    if done == total or monotonic() >= _reported.get(task.scratch, 0) + _EVERY_SECONDS:
        latest = Progress(done=done, total=total, detail=detail)
        task.in_scratch(_PROGRESS).write(latest.model_dump_json())
        _reported[task.scratch] = monotonic()


def show(task: Task, state: str) -> None:
    """Say what the task is at, where there is nothing to count."""
    report(task, 0, 0, state)


def latest(task: Task) -> Progress | None:
    content = task.in_scratch(_PROGRESS).read()
    return Progress.model_validate_json(content) if content else None


def tell(task: Task, text: str) -> None:
    """Leave a line for the user, to be shown when the task's outputs are there."""
    task.in_scratch(_TOLD).write("\n".join([*told(task), text]))


def told(task: Task) -> list[str]:
    return (task.in_scratch(_TOLD).read() or b"").decode().splitlines()


def forget(task: Task) -> None:
    for name in (_PROGRESS, _TOLD):
        task.in_scratch(name).remove()
