"""Run the steps that are not up to date."""

import time
from collections.abc import Callable, Iterable
from typing import Protocol

from thaw.console import notes
from thaw.console.display import Display
from thaw.runtime import timings
from thaw.runtime.plan import Plan, Step, waves
from thaw.runtime.workspace import Workspace
from thaw_core.errors import InputError, StageError
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.stages import progress
from thaw_core.stages.specs import STAGES
from thaw_core.stages.task import Task

REMOTE_LOOK_SECONDS = 2


class TaskExecutor(Protocol):
    def check(self, stages: Iterable[str]) -> None: ...

    def run(self, tasks: list[Task], tick: Callable[[], None]) -> None: ...


def run_steps(
    plan: Plan, steps: list[Step], workspace: Workspace, engines: TaskExecutor, display: Display
) -> list[str]:
    """Gives the labels of the steps that ran."""
    resources, stale = plan.settings.resources, []
    for step, state in zip(steps, workspace.states(steps), strict=True):
        if state == "done":
            display.skipped(step.label)
        else:
            stale.append(step)
    engines.check(step.stage for step in stale)
    for note in notes.judging_ahead(plan, stale):
        display.say(note)
    for wave in waves(stale):
        # Ray's tasks share their actors, which are slow to start. Spark's have nothing to share.
        shares_actors = STAGES[wave[0].stage] == "ray"
        for group in [wave] if shares_actors else [[step] for step in wave]:
            queue = [(step, workspace.task(step, resources)) for step in group]
            _Watch(queue, workspace, display).run(engines)
    return [step.label for step in stale]


class _Watch:
    """Follows tasks that an engine works through in order."""

    def __init__(self, queue: list[tuple[Step, Task]], workspace: Workspace, display: Display):
        self.queue, self.workspace, self.display = queue, workspace, display

    def run(self, engines: TaskExecutor) -> None:
        tasks = [task for _, task in self.queue]
        for task in tasks:
            progress.forget(task)
        self._begin()
        self.workspace.require_lock()
        outputs = [table.path for task in tasks for table in task.outputs.all()]
        for table in outputs:
            tables.unsettle(table)
        try:
            engines.run(tasks, self._tick)
        except InputError:  # a refused step leaves its tables as they were
            _settle(outputs)
            raise
        _settle(outputs)
        self._look()
        if self.queue:
            raise StageError(f"The step {self.queue[0][0].label} ended without its tables.")
        for task in tasks:
            StoredPath(task.scratch).remove_folder()

    def _begin(self) -> None:
        step, _ = self.queue[0]
        timings.record(self.workspace, step.label, None)
        self.display.begin(step.label)
        self.started = self.looked = time.monotonic()

    def _tick(self) -> None:
        self.workspace.require_lock()
        pause = REMOTE_LOOK_SECONDS if self.workspace.path.is_remote else 0
        if time.monotonic() >= self.looked + pause:
            self._look()
            self.looked = time.monotonic()

    def _look(self) -> None:
        while self.queue and self.queue[0][1].is_done():
            step, task = self.queue.pop(0)
            seconds = time.monotonic() - self.started
            timings.record(self.workspace, step.label, seconds)
            self.display.finish(seconds, [*progress.told(task), *notes.after(task)])
            if self.queue:
                self._begin()
        if self.queue:
            self.display.update(progress.latest(self.queue[0][1]))


def _settle(paths: list[str]) -> None:
    for path in paths:
        tables.settle(path)
