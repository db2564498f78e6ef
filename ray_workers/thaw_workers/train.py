"""Train: each run's model, data-parallel on Ray Train."""

from thaw_core.tasks import Task
from thaw_core.training.recipe import Recipe
from thaw_workers.teams import as_a_team


def run(tasks: list[Task]) -> None:
    as_a_team(tasks, lambda task, team: Recipe(task, team).train())
