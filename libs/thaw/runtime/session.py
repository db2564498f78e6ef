"""A command's session in its output folder: it holds the lock, fetches models and runs a plan."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from deltalake.exceptions import DeltaError

from thaw.console.display import Display
from thaw.engines import spark
from thaw.engines.executor import Executor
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
    """A locked output folder, and the display that shows the command's progress."""

    workspace: Workspace
    display: Display

    def planned(self, make: Callable[[Pin], Plan], until: str | None = None) -> Plan:
        """Download the pretrained models that a plan needs, and return it with their revisions.

        Args:
            make: Builds the plan, given a function that pins the models in its settings.
            until: The last stage to run. Models that only later stages need are not downloaded.
        """
        plan = make(unpinned)
        for model in _pretrained_models(plan.until(None if until == PLAN else until)).values():
            hub.require(model, self.display.say, not plan.settings.resources.ray_address)
        return make(hub.pin_models)

    def run(self, plan: Plan, until: str | None = None) -> tuple[str, ...]:
        """Store the plan, run its stale steps, and return the labels of those that ran."""
        self.workspace.adopt(plan)
        size, resources = sum(s.size for s in plan.sources.values()), plan.settings.resources
        with Executor(self.workspace, resources, size, self.display.say) as executor:
            return tuple(run_steps(plan, plan.until(until), self.workspace, executor, self.display))


@contextmanager
def open_session(out: str | Path, quiet: bool) -> Iterator[Session]:
    """Check Java, create the output folder if it is new, and lock it."""
    spark.java_version()
    with lock_session(Workspace.create(out), quiet) as session:
        yield session


@contextmanager
def lock_session(workspace: Workspace, quiet: bool) -> Iterator[Session]:
    """Lock a folder, migrate it to the current format, and finish any interrupted release.

    Raises:
        InputError: If another command holds the lock.
        StageError: If the folder cannot be read or written, also within the `with` block.
    """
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


def _pretrained_models(steps: list[Step]) -> dict[str, Pretrained]:
    models = (model for step in steps for model in step.to_task().pretrained)
    return {model.model_dump_json(): model for model in models}
