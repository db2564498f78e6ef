"""How many actors a stage gets, and what each holds."""

from dataclasses import dataclass

import ray
import torch
from threadpoolctl import threadpool_limits

from thaw_core.errors import InputError

MAX_THREADS = 8
"""The models are small, and gain nothing from more threads in one process."""
BYTES_EACH = 3 * 10**9


@dataclass(frozen=True)
class Placement:
    count: int
    threads: int
    gpus: int
    """Of each actor."""
    cpus: float
    """What each actor reserves. Half of the cores stay free, as room for those of a lost node."""

    @property
    def has_gpu(self) -> bool:
        return self.gpus > 0

    @property
    def device(self) -> str:
        return "cuda" if self.has_gpu else "cpu"

    def limit_threads(self) -> None:
        """Call this inside an actor: Ray gives one that reserves part of a core one thread."""
        threadpool_limits(self.threads)
        torch.set_num_threads(self.threads)


def place(wanted: int | None, cores_each: int | None = None, gpus_each: int = 1) -> Placement:
    """`wanted` actors, or by default as many as have GPUs, or `cores_each` cores, or one."""
    resources = ray.cluster_resources()
    cores, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
    if not cores:
        raise InputError("The Ray cluster has no cores to offer: start its workers first.")
    widest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    fitting = min(cores // (cores_each or cores), int(resources["memory"] // BYTES_EACH))
    count = wanted or max(1, gpus // gpus_each if gpus else fitting)
    if (gpus or gpus_each > 1) and gpus < count * gpus_each:
        raise InputError(
            f"{count * gpus_each} GPUs were asked for, and there are {gpus}: "
            "lower resources.actors, resources.judge_gpus or resources.train_workers."
        )
    threads = max(1, min(cores // count, int(widest), MAX_THREADS))
    cpus = min(1, int(cores / count / 2 * 100) / 100)
    return Placement(count, threads, gpus_each if gpus else 0, cpus)
