"""Propose: build the review tasks that `thaw review` and `thaw crowd` show to people."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from thaw.runtime.plan import CATALOG_ONLY
from thaw.runtime.workspace import Workspace
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.similarity.proposing import CANDIDATES, propose_tasks
from thaw_core.stages.specs.similarity import ProposeTask
from thaw_core.store.corpus import read_corpus

DETAILS_SHOWN, DESCRIPTION_SHOWN = 120, 200
"""The most characters that a reviewer sees of each."""


def run(task: ProposeTask, workspace: Workspace) -> None:
    task.outputs.tasks.write(
        propose_tasks(read_corpus(task), task.params.methods, task.params.tasks)
    )


def read_review_tasks(workspace: Workspace) -> list[dict[str, Any]]:
    """Return a folder's review tasks in order of priority.

    Each item in a task's `shown` also gets its `details` and `description` from the catalog.

    Raises:
        InputError: The folder has no tasks.
    """
    if workspace.plan("similar") is None:
        raise InputError(f"{workspace.path} has no lists to judge: run thaw similar there first.")
    tasks = tables.read(workspace.current("tasks")).sort_by("place").to_pylist()
    if not tasks:
        raise InputError(f"A task needs {CANDIDATES + 1} available items with text: add some.")
    ids = pa.array({name for task in tasks for name in _items_of(task)}, pa.string())
    catalog = workspace.current(f"{CATALOG_ONLY}items")
    items = tables.read(catalog, where=pc.field("item_id").isin(ids)).to_pylist()
    texts = {item["item_id"]: _display_details(item) for item in items}
    for task in tasks:
        for shown, name in zip(task["shown"], _items_of(task), strict=True):
            shown |= texts[name]
    return tasks


def _items_of(task: dict[str, Any]) -> list[str]:
    return [task["query"], *task["candidates"]]


def _display_details(item: dict[str, Any]) -> dict[str, str | None]:
    """Return an item's brand and categories as `details`, and its description.

    Both are None for an item with no title, because that text is already shown as its title.
    """
    if not item["title"]:
        return {"details": None, "description": None}
    details = " \N{MIDDLE DOT} ".join(filter(None, (item["brand"], item["categories"])))
    return {
        "details": _shorten(details, DETAILS_SHOWN),
        "description": _shorten(item["description"] or "", DESCRIPTION_SHOWN),
    }


def _shorten(text: str, length: int) -> str | None:
    return (
        f"{text[:length].rstrip()}\N{HORIZONTAL ELLIPSIS}" if len(text) > length else text or None
    )
