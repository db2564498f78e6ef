"""How far a task is, kept in its scratch folder, where any node can write it."""

from pathlib import Path

from pydantic import BaseModel

from thaw_core.files import replacing
from thaw_core.tasks import Task


class Progress(BaseModel):
    done: float
    total: float
    detail: str = ""


def _path(task: Task) -> Path:
    return Path(task.scratch, "progress.json")


def report(task: Task, done: float, total: float, detail: str = "") -> None:
    Path(task.scratch).mkdir(parents=True, exist_ok=True)
    with replacing(_path(task)) as draft:
        draft.write_text(Progress(done=done, total=total, detail=detail).model_dump_json())


def latest(task: Task) -> Progress | None:
    path = _path(task)
    return Progress.model_validate_json(path.read_bytes()) if path.exists() else None


def forget(task: Task) -> None:
    _path(task).unlink(missing_ok=True)
