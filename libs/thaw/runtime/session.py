"""One command at work in its folder: the lock, the models, the engines and the display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from deltalake.exceptions import DeltaError

from thaw.console.display import Display
from thaw.engines import spark
from thaw.engines.pair import Executor
from thaw.pipelines.builder import Pin, unpinned
from thaw.runtime import hub
from thaw.runtime.migration import migrate
from thaw.runtime.plan import PLAN, Plan, Step
from thaw.runtime.runner import run_steps
from thaw.runtime.workspace import Workspace
from thaw.serving.release import finish_interrupted
from thaw_core.errors import StageError
from thaw_core.stages.task import Pretrained


@dataclass(frozen=True)
class Session:
    workspace: Workspace
    display: Display

    def planned(self, make: Callable[[Pin], Plan], until: str | None = None) -> Plan:
        """The plan, with the models that it needs fetched and pinned."""
        plan = make(unpinned)
        for model in _models(plan.until(None if until == PLAN else until)).values():
            hub.require(model, self.display.say, not plan.settings.resources.ray_address)
        return make(hub.pin_models)

    def run(self, plan: Plan, until: str | None = None) -> tuple[str, ...]:
        """Gives the labels of the steps that ran."""
        self.workspace.adopt(plan)
        size, resources = sum(s.size for s in plan.sources.values()), plan.settings.resources
        with Executor(self.workspace, resources, size, self.display.say) as engines:
            return tuple(run_steps(plan, plan.until(until), self.workspace, engines, self.display))


@contextmanager
def open_session(out: str | Path, quiet: bool) -> Iterator[Session]:
    spark.java_version()
    with lock_session(Workspace.create(out), quiet) as work:
        yield work


@contextmanager
def lock_session(workspace: Workspace, quiet: bool) -> Iterator[Session]:
    try:
        with workspace.locked(), Display(quiet) as display:
            migrate(workspace)
            finish_interrupted(workspace)
            yield Session(workspace, display)
    except (OSError, DeltaError) as error:
        cause = str(error).partition("\n")[0][:300]
        raise StageError(
            f"{workspace.path} could not be read or written ({cause}): mend that, and run the "
            "command again. It goes on from where it was."
        ) from error


def _models(steps: list[Step]) -> dict[str, Pretrained]:
    models = (model for step in steps for model in step.to_task().pretrained)
    return {model.model_dump_json(): model for model in models}
