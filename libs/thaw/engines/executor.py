"""Run tasks on Spark, on Ray or in this process. Each engine has one list of tasks at a time."""

import logging
import select
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from thaw.engines import jars, ray, spark
from thaw.engines.process import (
    POLL_SECONDS,
    DriverProcess,
    Environment,
    inherited_environment,
    start_driver,
)
from thaw.runtime.machine import cache_folder
from thaw.runtime.workspace import Workspace
from thaw_core.data.hashing import digest
from thaw_core.settings import Resources
from thaw_core.stages.driver import implementation
from thaw_core.stages.specs import STAGES
from thaw_core.stages.task import Engine, Task

logger = logging.getLogger(__name__)

PACKAGES: dict[Engine, str] = {"spark": "thaw_jobs", "ray": "thaw_workers", "none": "thaw"}
"""For each engine, the package whose `stages` subpackage implements its tasks."""


class Executor(ExitStack):
    """Sends each task to its engine. Leaving the context stops the engines.

    Args:
        workspace: The output folder, which gets the engines' logs.
        resources: Cores, memory and cluster addresses.
        input_bytes: The size of the input files, by which the JVM is tuned.
        say: Shows a message to the user.
    """

    def __init__(
        self,
        workspace: Workspace,
        resources: Resources,
        input_bytes: int,
        say: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.workspace, self.resources, self.say = workspace, resources, say
        self.input_bytes = input_bytes
        self.running: dict[Engine, DriverProcess] = {}
        self._early: list[Engine] = []
        self._cleanups = {name: self.enter_context(ExitStack()) for name in PACKAGES}

    def check(self, stages: Iterable[str]) -> None:
        """Raise InputError now if a cluster that these stages need cannot be reached.

        A local engine that they need will start with the first task, so that it is ready in time.
        """
        needed = {STAGES[stage] for stage in stages}
        if "spark" in needed:
            spark.require_master(self.resources)
        if "ray" in needed:
            ray.require_cluster(self.resources)
        self._early = [name for name in ("spark", "ray") if name in needed and self._is_local(name)]

    def submit(self, tasks: list[Task]) -> Callable[[], bool]:
        """Start tasks of one kind. Those that need no engine are run at once.

        Returns:
            A function that tells whether they have ended, and raises their error if they failed.
        """
        kind = type(tasks[0])
        if kind.engine == "none":
            for task in tasks:
                implementation(PACKAGES["none"], kind)(task, self.workspace)
            return lambda: True
        driver = self._driver(kind.engine)
        driver.send(tasks)
        for name in self._early:
            if name not in self.running:
                self._driver(name).send([])
        return driver.is_idle

    def wait(self) -> None:
        """Wait for an engine's reply, for at most half a second.

        If only a long task is running, a Spark cluster's executors are released first.
        """
        busy = {
            name: driver
            for name, driver in self.running.items()
            if driver.unanswered and driver.unanswered[-1]
        }
        is_long = any(driver.unanswered[-1][0].is_long for driver in busy.values())
        if is_long and self.resources.spark_master and "spark" not in busy:
            self.running.pop("spark", None)
            self._cleanups["spark"].close()
        select.select(busy.values(), [], [], POLL_SECONDS)

    def run(self, tasks: list[Task], poll: Callable[[], None]) -> None:
        """Run tasks of one kind to their end. Meanwhile `poll` is called twice a second."""
        has_ended = self.submit(tasks)
        while not has_ended():
            self.wait()
            poll()

    def _is_local(self, name: str) -> bool:
        return not (self.resources.spark_master if name == "spark" else self.resources.ray_address)

    def _driver(self, name: Engine) -> DriverProcess:
        if name not in self.running:
            self._cleanups[name].enter_context(_log_lifetime(name))
            self.running[name] = self._start(name, self._cleanups[name])
        return self.running[name]

    def _start(self, name: Engine, cleanup: ExitStack) -> DriverProcess:
        """Start an engine's driver. Closing `cleanup` stops it."""
        resources, workspace, package = self.resources, self.workspace, PACKAGES[name]
        environment: Callable[[Path], Environment]
        if name == "spark":
            needed = jars.required(workspace.path.is_remote, self.say)
            spill = None if workspace.path.is_remote else workspace.scratch / "spark"
            if spill:
                cleanup.callback(spill.remove_folder)
            environment = partial(spark.environment, resources, self.input_bytes, needed, spill)
        else:
            environment = partial(ray.environment, resources)
            package += ".relay" if ray.uses_job_api(resources) else ""
        return cleanup.enter_context(
            start_driver(
                package, environment, self._log_file(name, cleanup), not self._is_local(name)
            )
        )

    def _log_file(self, name: str, cleanup: ExitStack) -> Path:
        """Return the local file for an engine's log.

        S3 cannot append, so the log of a folder on S3 is uploaded when its engine stops.
        """
        logs = self.workspace.logs
        if not logs.is_remote:
            return Path(logs.text, f"{name}.log")
        file = f"{name}-{datetime.now(UTC):%Y%m%d-%H%M%S}.log"
        local = cache_folder() / "logs" / digest(logs.text) / file

        @cleanup.callback
        def upload() -> None:
            with suppress(OSError):
                (logs / file).write(local.read_bytes())

        return local


class SubmittedExecutor(Executor):
    """Runs tasks under `spark-submit` or `ray job submit`, and logs to the submitter's output."""

    def check(self, stages: Iterable[str]) -> None:
        """Do nothing, since the submitter has already reached the cluster."""

    def _start(self, name: Engine, cleanup: ExitStack) -> DriverProcess:
        given = ray.job_environment() if name == "ray" else inherited_environment()
        return cleanup.enter_context(
            start_driver(PACKAGES[name], lambda _: given, None, is_on_cluster=True)
        )


@contextmanager
def _log_lifetime(engine: Engine) -> Iterator[None]:
    logger.info("Engine %s starting", engine)
    started = time.monotonic()
    try:
        yield
    finally:
        logger.info("Engine %s stopped after %.1f s", engine, time.monotonic() - started)
