"""How far a task is, kept in its scratch folder, where any node can write it."""

from pathlib import Path

from pydantic import BaseModel

from thaw_core.files import replacing
from thaw_core.tasks import Task

_TOLD = "told.txt"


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


def tell(task: Task, text: str) -> None:
    """Leave a line for the user, to be shown when the task's outputs are there."""
    with (task.scratch_folder("") / _TOLD).open("a", encoding="utf-8") as file:
        print(text, file=file)


def told(task: Task) -> list[str]:
    path = Path(task.scratch, _TOLD)
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def forget(task: Task) -> None:
    for path in (_path(task), Path(task.scratch, _TOLD)):
        path.unlink(missing_ok=True)
