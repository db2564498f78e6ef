"""Train: each run's model, data-parallel on Ray Train."""

from thaw_core.stages.specs.training import TrainTask
from thaw_core.training.selection import ModelSelection
from thaw_workers.distributed import run_distributed


def run(tasks: list[TrainTask]) -> None:
    run_distributed(tasks, lambda task, team: ModelSelection(task, team).train())
