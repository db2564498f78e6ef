"""The train stage: fit each run's model, data-parallel on Ray Train."""

from functools import partial

from thaw_core.stages.specs.training import TrainTask
from thaw_core.store.training import train_and_save
from thaw_core.training.distributed import DistributedContext
from thaw_workers.distributed import run_distributed
from thaw_workers.streaming import stream


def run(tasks: list[TrainTask]) -> None:
    run_distributed(tasks, _train)


def _train(task: TrainTask, context: DistributedContext) -> None:
    train_and_save(task, context, partial(stream, task.inputs.sequences))
