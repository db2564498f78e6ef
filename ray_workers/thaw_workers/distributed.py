"""Run tasks on a group of data-parallel workers, with Ray Train.

A run of Ray Train takes many seconds to start. So its workers serve requests in a loop, and on a
local Ray's CPUs they stay for the next stage. Only they import torch.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

import ray.train
from ray import cloudpickle
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from thaw_core.io.storage import StoredPath
from thaw_core.stages import progress
from thaw_core.stages.task import Task
from thaw_workers.inbox import Inbox
from thaw_workers.placement import Placement, place_workers, shrink
from thaw_workers.rendezvous import Rendezvous, session_folder

if TYPE_CHECKING:
    from thaw_core.training.distributed import DistributedContext

RESTARTS = 2
AnyTask = TypeVar("AnyTask", bound=Task)
Work = Callable[[AnyTask, "DistributedContext"], None]

_idle: list["_WorkerGroup"] = []
"""The group that waits for the next stage, if there is one."""


def run_distributed(tasks: list[AnyTask], work: Work[AnyTask]) -> None:
    """Call `work` on every worker, for each task that is not yet done.

    If Ray cannot start the workers in time, their placement is computed again, because the cluster
    may have lost a node for good.
    """
    placement = place_workers(tasks[0].resources)
    while tasks := [task for task in tasks if not task.is_done()]:
        progress.show(tasks[0], "waiting for Ray to start the workers")
        try:
            _idle_or_new_group(placement, tasks[0]).run(tasks, work)
            return
        except ray.train.ControllerError as error:
            if not isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                raise
        placement, before = place_workers(tasks[0].resources), placement
        if placement.count != before.count:
            progress.tell(tasks[-1], f"The cluster changed: {placement.count} workers went on.")


def _idle_or_new_group(placement: Placement, task: Task) -> "_WorkerGroup":
    if _idle and not (group := _idle.pop()).fitting.done():
        if group.placement == placement:
            return group
        group.stop()
    # Ray Train needs a folder that every worker sees, for as long as they run.
    folder = StoredPath(str(session_folder())) if placement.is_kept else StoredPath(task.scratch)
    return _WorkerGroup(placement, folder / f"ray-train/{uuid4().hex}")


class _WorkerGroup:
    """One run of Ray Train, which restarts all workers when one is lost."""

    def __init__(self, placement: Placement, folder: StoredPath) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.inbox: Any = ray.remote(Inbox).options(num_cpus=0, scheduling_strategy=here).remote()
        self.placement = placement
        trainer = _Trainer(
            _worker_loop,
            train_loop_config={"inbox": self.inbox, "placement": placement},
            backend_config=Rendezvous("nccl" if placement.has_gpu else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.count,
                use_gpu=placement.has_gpu,
                resources_per_worker={"CPU": placement.cpus},
                # A CPU worker uses more cores than it reserves, so spread them over the nodes.
                placement_strategy="PACK" if placement.has_gpu else "SPREAD",
            ),
            run_config=ray.train.RunConfig(
                storage_path=folder.key,
                storage_filesystem=folder.system,
                failure_config=ray.train.FailureConfig(
                    max_failures=RESTARTS, controller_failure_limit=1
                ),
            ),
        )
        self.fitting = ThreadPoolExecutor(1).submit(trainer.fit)

    def run(self, tasks: list[AnyTask], work: Work[AnyTask]) -> None:
        """Have the workers do the tasks. They then wait for more, or end."""
        answer = self.inbox.ask.remote(cloudpickle.dumps((tasks, work)))
        while not ray.wait([answer], timeout=0.5)[0]:
            if self.fitting.done():
                ray.kill(self.inbox)
                self.fitting.result()  # raises, since the workers were not told to stop
        are_small = ray.get(answer)
        if self.placement.is_kept and are_small:
            _idle.append(self)
        else:
            self.stop()

    def stop(self) -> None:
        """End the workers, and wait until their resources are free. Their work is all committed."""
        self.inbox.ask.remote(None)
        self.fitting.exception()
        ray.kill(self.inbox)


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Leave out two that each start a process of their own.

        Ray Train is given no dataset, and Ray removes a placement group when its job ends.
        """
        unused = DatasetsCallback | PlacementGroupCleanerCallback
        return [
            each for each in super()._create_default_callbacks() if not isinstance(each, unused)
        ]


def _worker_loop(config: dict[str, Any]) -> None:
    """One worker's loop.

    Checkpoints lie in each task's scratch folder, not in Ray Train's, so that both a restarted
    worker and a rerun of the command find them.
    """
    inbox, context = config["inbox"], _set_up_torch(config["placement"])
    number, request = ray.get(inbox.take.remote(0))
    while request:
        tasks, work = cloudpickle.loads(request)
        for task in tasks:
            if not context.total(task.is_done()):
                if context.rank == 0:
                    progress.show(task, "")
                work(task, context)
        are_small = not context.total(not shrink())
        if context.rank == 0:
            ray.get(inbox.reply.remote(number, are_small))
        number, request = ray.get(inbox.take.remote(number))


def _set_up_torch(placement: Placement) -> "DistributedContext":
    import torch
    import torch.distributed as dist
    from ray.train.torch import get_device

    from thaw_core.training.distributed import DistributedContext

    placement.limit_threads()
    torch.use_deterministic_algorithms(not placement.has_gpu)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    device = str(get_device()) if placement.has_gpu else "cpu"
    if placement.has_gpu:
        torch.cuda.set_device(device)
    return DistributedContext(dist.get_rank(), dist.get_world_size(), device, dist.all_reduce)
