"""Decide how many actors a stage gets, and each actor's CPUs and GPUs."""

import gc
import json
import os
from dataclasses import dataclass
from functools import cache
from typing import Any

import psutil
import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from threadpoolctl import threadpool_limits

from thaw_core.errors import InputError
from thaw_core.hardware.devices import Gpu, find_gpus
from thaw_core.settings import Resources

MAX_THREADS = 8
"""The models are small, and gain nothing from more threads in one process."""
MEMORY_BYTES_PER_ACTOR = 3 * 10**9
MAX_IDLE_BYTES = 2 * 10**9
"""A process that is larger than this after its stage is ended, and not kept for the next."""
MAX_PER_CORE = 4
_ADVICE = "lower resources.actors, resources.judge_gpus or resources.train_workers."

Node = dict[str, Any]


@dataclass(frozen=True)
class Placement:
    """The number of actors, and the resources of each."""

    count: int
    threads: int
    gpus: int
    """GPUs for each actor."""
    cpus: float
    """CPUs that each actor reserves. Half stay free, so that a lost node's actors fit elsewhere."""
    devices: tuple[Gpu, ...] = ()
    """The GPUs that an actor may get."""

    @property
    def has_gpu(self) -> bool:
        return self.gpus > 0

    @property
    def device(self) -> str:
        return "cuda" if self.has_gpu else "cpu"

    @property
    def is_kept(self) -> bool:
        """Whether the processes stay for the next stage, which then need not import torch again.

        They never hold on to a GPU, or to the cores of a cluster that others may use.
        """
        return not self.has_gpu and init_arguments().get("address") == "local"

    def limit_threads(self) -> None:
        """Set the thread count inside an actor.

        Ray would otherwise give a single thread to an actor that reserves a fraction of a core.
        """
        import torch  # takes seconds, which the driver can save

        threadpool_limits(self.threads)
        torch.set_num_threads(self.threads)


def init_arguments() -> dict[str, Any]:
    """The arguments of `ray.init`. With none, Ray connects to the cluster that runs this job."""
    return json.loads(os.environ.get("THAW_RAY_INIT", "{}"))


def shrink() -> bool:
    """Free this process's unused memory, and return whether it is small enough to keep."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    return psutil.Process().memory_info().rss < MAX_IDLE_BYTES


def place_actors(resources: Resources, gpus_each: int = 1) -> Placement:
    """Place the replicas of a model for inference."""
    return place(resources.actors, cores_each=4, gpus_each=gpus_each * resources.use_gpus)


def place_workers(resources: Resources) -> Placement:
    """Place the data-parallel workers that train one model."""
    return place(resources.train_workers, gpus_each=int(resources.use_gpus))


def place(wanted: int | None, cores_each: int | None = None, gpus_each: int = 1) -> Placement:
    """Place actors on the cluster's live nodes.

    Args:
        wanted: The number of actors. By default it is as many as the GPUs allow, or on CPUs as many
            as `cores_each` and the memory allow.
        cores_each: The cores for each actor on CPUs. None gives one actor by default.
        gpus_each: The GPUs for each actor. With 1, a cluster that has no GPU falls back to CPUs.

    Raises:
        InputError: The cluster is too small, or one of its GPUs cannot be used.
    """
    nodes = [node for node in ray.nodes() if node["Alive"] and _resource_count(node, "CPU")]
    cores = sum(_resource_count(node, "CPU") for node in nodes)
    if not cores:
        raise InputError("The Ray cluster has no cores to offer: start its workers first.")
    if gpus_each > 1 or (gpus_each and any(_resource_count(node, "GPU") for node in nodes)):
        return _place_on_gpus(nodes, wanted, gpus_each)
    memory = sum(_resource_count(node, "memory") for node in nodes)
    count = wanted or max(1, min(cores // (cores_each or cores), memory // MEMORY_BYTES_PER_ACTOR))
    if count > MAX_PER_CORE * cores:
        raise InputError(f"{count:,} workers were asked for, on {cores} cores: {_ADVICE}")
    most_cores = max(_resource_count(node, "CPU") for node in nodes)
    return _share_cores(count, min(cores / count, most_cores))


def _place_on_gpus(nodes: list[Node], wanted: int | None, gpus_each: int) -> Placement:
    """Place actors on GPUs, counting node by node, since an actor cannot span nodes."""
    capacities = [(node, n) for node in nodes if (n := _resource_count(node, "GPU") // gpus_each)]
    capacity = sum(n for _, n in capacities)
    if capacity < (wanted or 1):
        available = ", ".join(str(_resource_count(node, "GPU")) for node in nodes)
        raise InputError(
            f"{wanted or 1} x {gpus_each} GPUs were asked for, with each {gpus_each} on one node, "
            f"and the nodes have {available}: {_ADVICE}"
        )
    devices = []
    for node, _ in capacities:
        for gpu in ray.get(_probe_gpus(node["NodeID"])):
            if gpu.fault:
                raise InputError(
                    f"The {gpu.name} of the Ray node {node['NodeManagerAddress']} cannot be used "
                    f"({gpu.fault}): start that node with --num-gpus=0, or set profile=cpu."
                )
            devices.append(gpu)
    count = wanted or capacity
    cores_each = min(_resource_count(node, "CPU") / min(n, count) for node, n in capacities)
    return _share_cores(count, cores_each, gpus_each, tuple(devices))


def _share_cores(
    count: int, cores_each: float, gpus: int = 0, devices: tuple[Gpu, ...] = ()
) -> Placement:
    threads = max(1, min(int(cores_each), MAX_THREADS))
    return Placement(count, threads, gpus, min(1, int(cores_each / 2 * 100) / 100), devices)


def _resource_count(node: Node, resource: str) -> int:
    return int(node["Resources"].get(resource, 0))


@cache
def _probe_gpus(node_id: str) -> ray.ObjectRef:
    """Ask torch on a node for its GPUs, because Ray also counts GPUs that torch cannot use.

    The task reserves nothing, so it does not wait for a busy GPU. Its process ends afterwards.
    """
    probe = ray.remote(num_cpus=0, max_calls=1)(find_gpus).options(
        scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
        runtime_env={"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}},
    )
    return probe.remote()
