"""Tune: a text encoder on the catalog, data-parallel on Ray Train."""

from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.models.catalog import item_texts
from thaw_core.settings import Backbone
from thaw_core.tasks import Task
from thaw_core.tuning.encoder import opened
from thaw_core.tuning.tuner import Tuner
from thaw_workers.teams import as_a_team


def run(tasks: list[Task]) -> None:
    for task in tasks:  # Ray Train would retry a worker's complaint, and then bury it
        opened(Backbone(**task.params["backbone"]))
        if not any(item_texts(tables.read(task.inputs["items"]))):
            raise InputError("No item has any text to tune on: check ingest.columns.title.")
    as_a_team(tasks, lambda task, team: Tuner(task, team).tune())
