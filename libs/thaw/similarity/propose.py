"""Propose: the tasks that `review` and `crowd` put to people."""

from typing import Any

from thaw.workspace import Workspace
from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.similar.proposing import CANDIDATES, propose
from thaw_core.similar.shelf import Shelf
from thaw_core.tasks import Task


def run(task: Task, workspace: Workspace) -> None:
    tables.write(task, "tasks", propose(Shelf(task), task.params["methods"], task.params["tasks"]))


def proposed(workspace: Workspace) -> list[dict[str, Any]]:
    """A folder's tasks, the most wanted first."""
    if workspace.plan("similar") is None:
        raise InputError(f"{workspace.path} has no lists to judge: run thaw similar there first.")
    tasks = tables.read(workspace.current("tasks")).sort_by("place").to_pylist()
    if not tasks:
        raise InputError(f"A task needs {CANDIDATES + 1} available items with text: add some.")
    return tasks
