"""One `Task` subclass for each kind of work. Stages run in the order of these imports."""

# ruff: noqa: I001
from thaw_core.stages.specs import preparing
from thaw_core.stages.specs import training
from thaw_core.stages.specs import ranking
from thaw_core.stages.specs import replaying
from thaw_core.stages.specs import evaluating
from thaw_core.stages.specs import serving
from thaw_core.stages.specs import monitoring
from thaw_core.stages.specs import forgetting
from thaw_core.stages.specs import similarity
from thaw_core.stages.task import Engine
from thaw_core.stages.task import Task

__all__ = [
    "STAGES",
    "evaluating",
    "forgetting",
    "monitoring",
    "preparing",
    "ranking",
    "replaying",
    "serving",
    "similarity",
    "training",
]

STAGES: dict[str, Engine] = {kind.stage: kind.engine for kind in Task.kinds.values()}
"""Each stage's engine, in running order."""
