"""Run the steps that are not up to date. Spark and Ray work at the same time."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, get_args

from thaw.console import notes
from thaw.console.display import Display
from thaw.runtime import timings
from thaw.runtime.plan import Plan, Step, next_group
from thaw.runtime.workspace import Workspace
from thaw_core.errors import InputError, StageError
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Resources
from thaw_core.stages import progress
from thaw_core.stages.task import Engine, Task

logger = logging.getLogger(__name__)

REMOTE_POLL_SECONDS = 2
"""The pause between checks of a step's tables and progress on S3."""


class TaskExecutor(Protocol):
    """What the runner needs of `thaw.engines.executor.Executor`."""

    def check(self, stages: Iterable[str]) -> None: ...

    def submit(self, tasks: list[Task]) -> Callable[[], bool]: ...

    def wait(self) -> None: ...


def run_steps(
    plan: Plan, steps: list[Step], workspace: Workspace, executor: TaskExecutor, display: Display
) -> list[str]:
    """Run those of `steps` that are not up to date, and return their labels.

    The first error ends the run. What the other engine was doing goes on at the next command.
    """
    stale = []
    for step, state in zip(steps, workspace.states(steps), strict=True):
        if state == "done":
            logger.info("Step %s skipped: up to date", step.label)
            display.skipped(step.label)
        else:
            stale.append(step)
    executor.check(step.stage for step in stale)
    for note in notes.judging_ahead(plan, stale):
        display.say(note)
    _Runner(stale, plan.settings.resources, workspace, executor, display).run()
    return [step.label for step in stale]


class _Group:
    """Steps that an engine was given together. It works through them in order."""

    has_ended: Callable[[], bool]

    def __init__(self, steps: list[Step], tasks: list[Task]) -> None:
        self.steps, self.tasks = steps, tasks
        self.outputs = [table.path for task in tasks for table in task.outputs.all()]
        self.finished = 0
        self.started_at = self.polled_at = time.monotonic()

    @property
    def label(self) -> str:
        """The label of the step that is running."""
        return self.steps[self.finished].label

    @property
    def task(self) -> Task:
        return self.tasks[self.finished]

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started_at


class _Runner:
    """Gives each engine the next steps whose inputs are there, and times, shows and logs them."""

    def __init__(
        self,
        steps: list[Step],
        resources: Resources,
        workspace: Workspace,
        executor: TaskExecutor,
        display: Display,
    ) -> None:
        self.waiting, self.resources, self.workspace = list(steps), resources, workspace
        self.executor, self.display = executor, display
        self.unwritten = {table for step in steps for table in step.outputs.values()}
        self.running: dict[Engine, _Group] = {}

    def run(self) -> None:
        try:
            while self.waiting or self.running:
                self.workspace.require_lock()
                for engine in get_args(Engine):
                    if engine not in self.running:
                        self._start(engine)
                assert self.running, "a step waits for a table that no step writes"
                ended = [engine for engine in list(self.running) if self._poll(engine)]
                if not ended:
                    self.executor.wait()
        except BaseException:
            for group in self.running.values():
                logger.warning("Step %s interrupted after %.1f s", group.label, group.seconds)
            raise

    def _start(self, engine: Engine) -> None:
        steps = next_group(self.waiting, self.unwritten, engine)
        if not steps or (engine == "none" and self.running):
            return
        group = _Group(steps, [self.workspace.task(step, self.resources) for step in steps])
        self.waiting = [step for step in self.waiting if all(step is not each for each in steps)]
        for task in group.tasks:
            progress.forget(task)
        self.running[engine] = group
        self._begin_step(group, {})
        with self._blaming(engine):
            for table in group.outputs:
                tables.unsettle(table)
            group.has_ended = self.executor.submit(group.tasks)

    def _poll(self, engine: Engine) -> bool:
        """Bring the display up to date with an engine's group, and return whether it has ended."""
        group, pause = self.running[engine], REMOTE_POLL_SECONDS * self.workspace.path.is_remote
        with self._blaming(engine):
            has_ended = group.has_ended()
            if not has_ended and time.monotonic() < group.polled_at + pause:
                return False
            # The last step's tables are not looked at before the engine says that it is done.
            while group.finished < len(group.tasks) - 1 and group.task.is_done():
                finished = self._finish_step(group)
                group.finished += 1
                self._begin_step(group, finished)
            if not has_ended:
                self.display.update(group.label, progress.latest(group.task))
                group.polled_at = time.monotonic()
                return False
            _settle(group.outputs)
            if not group.task.is_done():
                raise StageError(f"The step {group.label} ended without its tables.")
            finished = self._finish_step(group)
        del self.running[engine]
        self._record(finished)
        for step, task in zip(group.steps, group.tasks, strict=True):
            self.unwritten.difference_update(step.outputs.values())
            StoredPath(task.scratch).remove_folder()
        return True

    def _begin_step(self, group: _Group, finished: dict[str, float]) -> None:
        self._record(finished)
        logger.info("Step %s started", group.label)
        self.display.begin(group.label)
        group.started_at = time.monotonic()

    def _finish_step(self, group: _Group) -> dict[str, float]:
        """Show and log that a group's current step is done, and return its time by its label."""
        seconds, task = group.seconds, group.task
        logger.info("Step %s finished in %.1f s", group.label, seconds)
        self.display.finish(group.label, seconds, [*progress.told(task), *notes.after(task)])
        return {group.label: seconds}

    def _record(self, finished: dict[str, float]) -> None:
        timings.record(self.workspace, finished, [group.label for group in self.running.values()])

    @contextmanager
    def _blaming(self, engine: Engine) -> Iterator[None]:
        """Log an error as the failure of the step that this engine is running."""
        try:
            yield
        except Exception as error:
            group = self.running.pop(engine)
            if isinstance(error, InputError):  # a step that refuses leaves its tables as they were
                _settle(group.outputs)
            # Another library's message may quote a URL or a key.
            cause = error if isinstance(error, InputError | StageError) else type(error).__name__
            logger.error("Step %s failed after %.1f s: %s", group.label, group.seconds, cause)
            raise


def _settle(paths: list[str]) -> None:
    for path in paths:
        tables.settle(path)
