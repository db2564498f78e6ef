"""One command at work in its folder: the lock, the models, the engines and the display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from deltalake.exceptions import DeltaError

from thaw import hub
from thaw.chains import Pin, unpinned
from thaw.display import Display
from thaw.engines import spark
from thaw.engines.pair import Engines
from thaw.migration import migrate
from thaw.plan import Plan, Step
from thaw.runner import run_steps
from thaw.serving.release import finish_interrupted
from thaw.stages import PLAN
from thaw.workspace import Workspace
from thaw_core.errors import StageError
from thaw_core.settings import Backbone, Embed, Judge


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
        with Engines(self.workspace, resources, size, self.display.say) as engines:
            return tuple(run_steps(plan, plan.until(until), self.workspace, engines, self.display))


@contextmanager
def opened(out: str | Path, quiet: bool) -> Iterator[Session]:
    spark.java_version()
    with locked(Workspace.create(out), quiet) as work:
        yield work


@contextmanager
def locked(workspace: Workspace, quiet: bool) -> Iterator[Session]:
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


def _models(steps: list[Step]) -> dict[str, hub.Pretrained]:
    models: list[hub.Pretrained] = [
        section(**step.params[name])
        for step in steps
        for name, section in (("embed", Embed), ("backbone", Backbone))
        if name in step.params
    ]
    models += [Judge(**each["judge"]) for step in steps for each in step.params.get("judges", ())]
    return {model.model_dump_json(): model for model in models}
