"""Run tasks on a group of data-parallel workers, with Ray Train."""

from collections.abc import Callable
from typing import Any, TypeVar
from uuid import uuid4

import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchTrainer, get_device
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from thaw_core.stages import progress
from thaw_core.stages.task import Task
from thaw_core.training.distributed import DistributedContext
from thaw_workers.placement import Placement, place_workers
from thaw_workers.rendezvous import Rendezvous

RESTARTS = 2
AnyTask = TypeVar("AnyTask", bound=Task)


def run_distributed(
    tasks: list[AnyTask], work: Callable[[AnyTask, DistributedContext], None]
) -> None:
    """Call `work` on every worker, for each task that is not yet done.

    If Ray cannot start the workers in time, their placement is computed again, because the cluster
    may have lost a node for good.
    """
    placement = place_workers(tasks[0].resources)
    while tasks := [task for task in tasks if not task.is_done()]:
        progress.show(tasks[0], "waiting for Ray to start the workers")
        try:
            _run_workers(tasks, work, placement)
            return
        except ray.train.ControllerError as error:
            if not isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                raise
        placement, before = place_workers(tasks[0].resources), placement
        if placement.count != before.count:
            progress.tell(tasks[-1], f"The cluster changed: {placement.count} workers went on.")


def _run_workers(
    tasks: list[AnyTask], work: Callable[[AnyTask, DistributedContext], None], placement: Placement
) -> None:
    folder = tasks[0].in_scratch(f"ray-train/{uuid4().hex}")
    TorchTrainer(
        _worker_loop,
        train_loop_config={"tasks": tasks, "work": work, "placement": placement},
        torch_config=Rendezvous("nccl" if placement.has_gpu else "gloo"),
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
    ).fit()


def _worker_loop(config: dict[str, Any]) -> None:
    """One worker's loop.

    Checkpoints lie in each task's scratch folder, not in Ray Train's, so that both a restarted
    worker and a rerun of the command find them.
    """
    placement: Placement = config["placement"]
    placement.limit_threads()
    torch.use_deterministic_algorithms(not placement.has_gpu)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    device = str(get_device()) if placement.has_gpu else "cpu"
    context = DistributedContext(dist.get_rank(), dist.get_world_size(), device, dist.all_reduce)
    for task in config["tasks"]:
        if not context.total(task.is_done()):
            if context.rank == 0:
                progress.show(task, "")
            config["work"](task, context)
