"""The Ray driver process. `thaw_core.stages.driver` describes how it is called."""

from itertools import groupby
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from thaw_core.errors import InputError
from thaw_core.stages import driver
from thaw_core.stages.task import Task
from thaw_workers.placement import init_arguments
from thaw_workers.pool import warm_up


def run(tasks: list[Task]) -> None:
    if not ray.is_initialized():
        ray.init(**init_arguments())
    if not tasks:
        warm_up()
        return
    require_shared(tasks[0])
    for kind, group in groupby(tasks, type):
        driver.implementation("thaw_workers", kind)(list(group))


def require_shared(task: Task) -> None:
    """Raise InputError unless every live node can see the task's scratch folder."""
    nodes, probe = [node for node in ray.nodes() if node["Alive"]], task.in_scratch("probe")
    if probe.is_remote or len(nodes) == 1:
        return
    probe.write("")
    for node in nodes:
        on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        exists = ray.remote(lambda path: Path(path).exists()).options(
            num_cpus=0, scheduling_strategy=on_node
        )
        if not ray.get(exists.remote(probe.text)):
            raise InputError(
                f"The Ray node {node['NodeManagerAddress']} cannot see {task.scratch}: give --out "
                "a path that every node has mounted, or an s3:// URL."
            )


if __name__ == "__main__":
    driver.main(run)
