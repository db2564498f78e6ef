"""Tune: a text encoder on the catalog, data-parallel on Ray Train."""

from thaw_core.data.catalog import item_texts
from thaw_core.errors import InputError
from thaw_core.similarity.tuning.encoder import opened
from thaw_core.similarity.tuning.tuner import Tuner
from thaw_core.stages.specs.similarity import TuneTask
from thaw_workers.distributed import run_distributed


def run(tasks: list[TuneTask]) -> None:
    for task in tasks:  # Ray Train would retry a worker's complaint, and then bury it
        opened(task.params.backbone)
        if not any(item_texts(task.inputs.items.read())):
            raise InputError("No item has any text to tune on: check ingest.columns.title.")
    run_distributed(tasks, lambda task, team: Tuner(task, team).tune())
