"""The train stage: fit each run's model, data-parallel on Ray Train."""

from functools import partial
from typing import TYPE_CHECKING

from thaw_core.stages.specs.training import TrainTask
from thaw_workers.distributed import run_distributed
from thaw_workers.streaming import stream

if TYPE_CHECKING:
    from thaw_core.training.distributed import DistributedContext


def run(tasks: list[TrainTask]) -> None:
    run_distributed(tasks, _train)


def _train(task: TrainTask, context: "DistributedContext") -> None:
    from thaw_core.store.training import train_and_save  # only the workers need torch

    train_and_save(task, context, partial(stream, task.inputs.sequences))
