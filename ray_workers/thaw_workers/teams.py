"""A data-parallel team of workers on Ray Train."""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchTrainer, get_device

from thaw_core import tables
from thaw_core.tasks import Task
from thaw_core.training.team import Team
from thaw_workers.placement import Placement, place
from thaw_workers.rendezvous import Rendezvous
from thaw_workers.streaming import stream

RESTARTS = 2


def as_a_team(tasks: list[Task], work: Callable[[Task, Team], None]) -> None:
    """Every worker does `work` for each task that is not done."""
    placement = place(tasks[0].resources.train_workers)
    folder = tasks[0].in_scratch(f"ray-train/{uuid4().hex}")
    TorchTrainer(
        _work,
        train_loop_config={"tasks": tasks, "work": work, "placement": placement},
        torch_config=Rendezvous("nccl" if placement.has_gpu else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.count,
            use_gpu=placement.has_gpu,
            resources_per_worker={"CPU": placement.cpus},
        ),
        run_config=ray.train.RunConfig(
            storage_path=folder.key,
            storage_filesystem=folder.system,
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    ).fit()


def _work(config: dict[str, Any]) -> None:
    """Checkpoints lie in each task's scratch folder, so a restart and a rerun both find them."""
    placement: Placement = config["placement"]
    placement.limit_threads()
    torch.use_deterministic_algorithms(not placement.has_gpu)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    team = Team(dist.get_rank(), dist.get_world_size(), str(get_device()), dist.all_reduce, stream)
    for task in config["tasks"]:
        if not team.total(tables.is_done(task)):
            config["work"](task, team)
