"""Both engines for one command. Each starts when a stage first needs it."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from thaw.engines import jars, ray, spark
from thaw.engines.process import DriverProcess, Environment, inherited, started
from thaw.runtime.machine import cache_folder
from thaw.runtime.workspace import Workspace
from thaw_core.data.hashing import digest
from thaw_core.settings import Resources
from thaw_core.stages.driver import implementation
from thaw_core.stages.specs import STAGES
from thaw_core.stages.task import Task

PACKAGES = {"spark": "thaw_jobs", "ray": "thaw_workers"}


class Executor(ExitStack):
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
        self.running: dict[str, DriverProcess] = {}
        self._endings = {name: self.enter_context(ExitStack()) for name in PACKAGES}

    def check(self, stages: Iterable[str]) -> None:
        """Refuse now a cluster that is out of reach, and not when its first stage comes."""
        needed = {STAGES[stage] for stage in stages}
        if "spark" in needed:
            spark.require_master(self.resources)
        if "ray" in needed:
            ray.require_cluster(self.resources)

    def run(self, tasks: list[Task], tick: Callable[[], None]) -> None:
        kind = type(tasks[0])
        if kind.engine == "none":
            for task in tasks:
                implementation("thaw", kind)(task, self.workspace)
            return
        if kind.is_long and self.resources.spark_master:
            self.running.pop("spark", None)
            self._endings["spark"].close()
        if kind.engine not in self.running:
            self.running[kind.engine] = self._start(kind.engine, self._endings[kind.engine])
        self.running[kind.engine].run(tasks, tick)

    def _start(self, name: str, ending: ExitStack) -> DriverProcess:
        resources, workspace, package = self.resources, self.workspace, PACKAGES[name]
        environment: Callable[[Path], Environment]
        if name == "spark":
            needed = jars.required(workspace.path.is_remote, self.say)
            spill = None if workspace.path.is_remote else workspace.scratch / "spark"
            if spill:
                ending.callback(spill.remove_folder)
            environment = partial(spark.environment, resources, self.input_bytes, needed, spill)
        else:
            environment = partial(ray.environment, resources)
            package += ".relay" if ray.takes_jobs(resources) else ""
        is_guest = bool(resources.spark_master if name == "spark" else resources.ray_address)
        return ending.enter_context(
            started(package, environment, self._log(name, ending), is_guest)
        )

    def _log(self, name: str, ending: ExitStack) -> Path:
        """S3 cannot append, so a log is written here and sent there when its engine ends."""
        logs = self.workspace.logs
        if not logs.is_remote:
            return Path(logs.text, f"{name}.log")
        file = f"{name}-{datetime.now(UTC):%Y%m%d-%H%M%S}.log"
        local = cache_folder() / "logs" / digest(logs.text) / file

        @ending.callback
        def send() -> None:
            with suppress(OSError):
                (logs / file).write(local.read_bytes())

        return local


class SubmittedExecutor(Executor):
    """The engine that this process was submitted to. Its log is the submitter's."""

    def check(self, stages: Iterable[str]) -> None:
        """The submitter has reached it."""

    def _start(self, name: str, ending: ExitStack) -> DriverProcess:
        given = ray.within_a_job() if name == "ray" else inherited()
        return ending.enter_context(started(PACKAGES[name], lambda _: given, None, is_guest=True))
