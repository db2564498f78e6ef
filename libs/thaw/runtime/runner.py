"""Run the steps that are not up to date."""

import logging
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

logger = logging.getLogger(__name__)

REMOTE_POLL_SECONDS = 2
"""The pause between checks of a step's tables and progress on S3."""


class TaskExecutor(Protocol):
    """What the runner needs of `thaw.engines.executor.Executor`."""

    def check(self, stages: Iterable[str]) -> None: ...

    def run(self, tasks: list[Task], poll: Callable[[], None]) -> None: ...


def run_steps(
    plan: Plan, steps: list[Step], workspace: Workspace, executor: TaskExecutor, display: Display
) -> list[str]:
    """Run those of `steps` that are not up to date, in order, and return their labels."""
    resources, stale = plan.settings.resources, []
    for step, state in zip(steps, workspace.states(steps), strict=True):
        if state == "done":
            logger.info("Step %s skipped: up to date", step.label)
            display.skipped(step.label)
        else:
            stale.append(step)
    executor.check(step.stage for step in stale)
    for note in notes.judging_ahead(plan, stale):
        display.say(note)
    for wave in waves(stale):
        # Ray's tasks go together, to share actors that are slow to start. Others go one by one.
        shares_actors = STAGES[wave[0].stage] == "ray"
        for group in [wave] if shares_actors else [[step] for step in wave]:
            pending = [(step, workspace.task(step, resources)) for step in group]
            _TaskMonitor(pending, workspace, display).run(executor)
    return [step.label for step in stale]


class _TaskMonitor:
    """Runs a group of tasks, and times, shows and logs each as the engine works through them."""

    def __init__(self, pending: list[tuple[Step, Task]], workspace: Workspace, display: Display):
        self.pending, self.workspace, self.display = pending, workspace, display

    def run(self, executor: TaskExecutor) -> None:
        tasks = [task for _, task in self.pending]
        for task in tasks:
            progress.forget(task)
        self._begin_step()
        try:
            self._execute(tasks, executor)
        except BaseException as error:
            self._log_failure(error)
            raise
        for task in tasks:
            StoredPath(task.scratch).remove_folder()

    def _execute(self, tasks: list[Task], executor: TaskExecutor) -> None:
        self.workspace.require_lock()
        outputs = [table.path for task in tasks for table in task.outputs.all()]
        for table in outputs:
            tables.unsettle(table)
        try:
            executor.run(tasks, self._poll)
        except InputError:  # a step that refuses its input leaves its tables as they were
            _settle(outputs)
            raise
        _settle(outputs)
        self._update()
        if self.pending:
            raise StageError(f"The step {self.label} ended without its tables.")

    def _begin_step(self) -> None:
        self.label = self.pending[0][0].label
        timings.record(self.workspace, self.label, None)
        logger.info("Step %s started", self.label)
        self.display.begin(self.label)
        self.started_at = self.polled_at = time.monotonic()

    def _poll(self) -> None:
        self.workspace.require_lock()
        pause = REMOTE_POLL_SECONDS if self.workspace.path.is_remote else 0
        if time.monotonic() >= self.polled_at + pause:
            self._update()
            self.polled_at = time.monotonic()

    def _update(self) -> None:
        """Finish the steps whose tables are committed, and show the progress of the next."""
        while self.pending and self.pending[0][1].is_done():
            _, task = self.pending.pop(0)
            seconds = time.monotonic() - self.started_at
            timings.record(self.workspace, self.label, seconds)
            logger.info("Step %s finished in %.1f s", self.label, seconds)
            self.display.finish(seconds, [*progress.told(task), *notes.after(task)])
            if self.pending:
                self._begin_step()
        if self.pending:
            self.display.update(progress.latest(self.pending[0][1]))

    def _log_failure(self, error: BaseException) -> None:
        seconds = time.monotonic() - self.started_at
        if not isinstance(error, Exception):  # Ctrl-C or SIGTERM
            logger.warning("Step %s interrupted after %.1f s", self.label, seconds)
            return
        # Another library's message may quote a URL or a key.
        cause = error if isinstance(error, InputError | StageError) else type(error).__name__
        logger.error("Step %s failed after %.1f s: %s", self.label, seconds, cause)


def _settle(paths: list[str]) -> None:
    for path in paths:
        tables.settle(path)
