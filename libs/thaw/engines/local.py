"""Both engines for one command. Each starts when a stage first needs it, and at most once."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from importlib import import_module

from thaw.engines import ray, spark
from thaw.engines.process import Engine, started
from thaw.stages import STAGES
from thaw.workspace import Workspace
from thaw_core.settings import Resources
from thaw_core.tasks import Task


class LocalEngines(ExitStack):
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

    def run(self, tasks: list[Task], tick: Callable[[], None]) -> None:
        stage = STAGES[tasks[0].stage]
        match stage.engine:
            case "spark":
                self._spark.run(tasks, tick)
            case "ray":
                self._ray.run(tasks, tick)
            case "none":
                for task in tasks:
                    import_module(f"{stage.package}.{task.stage}").run(task, self.workspace)

    @cached_property
    def _spark(self) -> Engine:
        if not spark.has_jars():
            self.say("Fetching the Delta jars, once (86 MB).")
            spark.fetch_jars()
        spill = self.workspace.scratch / "spark"
        self.callback(shutil.rmtree, spill, ignore_errors=True)
        environment = partial(spark.environment, self.resources, self.input_bytes, spill)
        log = self.workspace.logs / "spark.log"
        return self.enter_context(started("thaw_jobs", environment, log))

    @cached_property
    def _ray(self) -> Engine:
        environment = partial(ray.environment, self.resources)
        log = self.workspace.logs / "ray.log"
        return self.enter_context(started("thaw_workers", environment, log))
