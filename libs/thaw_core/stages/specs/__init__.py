"""One `Task` subclass for each kind of work. Stages run in the order of these imports."""

# ruff: noqa: I001
from thaw_core.stages.specs import (
    preparing,
    training,
    ranking,
    replaying,
    evaluating,
    serving,
    similarity,
)
from thaw_core.stages.task import Engine
from thaw_core.stages.task import Task

__all__ = [
    "STAGES",
    "evaluating",
    "preparing",
    "ranking",
    "replaying",
    "serving",
    "similarity",
    "training",
]

STAGES: dict[str, Engine] = {kind.stage: kind.engine for kind in Task.kinds.values()}
"""Each stage's engine, in running order."""
