"""A task's progress and notes for the user, passed through files in its scratch folder.

Any node can write there, and the command polls the files.
"""

from time import monotonic

from pydantic import BaseModel

from thaw_core.stages.task import Task

_PROGRESS, _NOTES = "progress.json", "told.txt"
_MIN_INTERVAL_SECONDS = 1
_last_report_at: dict[str, float] = {}


class Progress(BaseModel):
    """`done` of `total` units of work. A total of 0 means that there is nothing to count."""

    done: float
    total: float
    detail: str = ""


def report(task: Task, done: float, total: float, detail: str = "") -> None:
    """Record the task's progress. Updates less than a second apart are dropped, bar the last."""
    if done == total or monotonic() >= _last_report_at.get(task.scratch, 0) + _MIN_INTERVAL_SECONDS:
        latest = Progress(done=done, total=total, detail=detail)
        task.in_scratch(_PROGRESS).write(latest.model_dump_json())
        _last_report_at[task.scratch] = monotonic()


def show(task: Task, state: str) -> None:
    """Record a status text, such as what the task waits for, where there is nothing to count."""
    report(task, 0, 0, state)


def latest(task: Task) -> Progress | None:
    """Return the last progress that was recorded, if any."""
    content = task.in_scratch(_PROGRESS).read()
    return Progress.model_validate_json(content) if content else None


def tell(task: Task, text: str) -> None:
    """Add a note that the user sees when the task has finished."""
    task.in_scratch(_NOTES).write("\n".join([*told(task), text]))


def told(task: Task) -> list[str]:
    """Return the notes that `tell` has added."""
    return (task.in_scratch(_NOTES).read() or b"").decode().splitlines()


def forget(task: Task) -> None:
    """Delete the progress and notes of an earlier attempt."""
    for name in (_PROGRESS, _NOTES):
        task.in_scratch(name).remove()
