"""How many actors a stage gets, and what each holds."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from threadpoolctl import threadpool_limits

from thaw_core.errors import InputError
from thaw_core.hardware.devices import Gpu, find_gpus
from thaw_core.settings import Resources

MAX_THREADS = 8
"""The models are small, and gain nothing from more threads in one process."""
BYTES_EACH = 3 * 10**9
MAX_PER_CORE = 4
_LOWER = "lower resources.actors, resources.judge_gpus or resources.train_workers."

Node = dict[str, Any]


@dataclass(frozen=True)
class Placement:
    count: int
    threads: int
    gpus: int
    """Of each actor."""
    cpus: float
    """What each actor reserves. Half of the cores stay free, as room for those of a lost node."""
    devices: tuple[Gpu, ...] = ()
    """The GPUs that an actor may get."""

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


def place_actors(resources: Resources, gpus_each: int = 1) -> Placement:
    """Place the copies of a model that is only run."""
    return place(resources.actors, cores_each=4, gpus_each=gpus_each * resources.use_gpus)


def place_workers(resources: Resources) -> Placement:
    """Place the workers that train one model."""
    return place(resources.train_workers, gpus_each=int(resources.use_gpus))


def place(wanted: int | None, cores_each: int | None = None, gpus_each: int = 1) -> Placement:
    """`wanted` actors, or by default as many as have GPUs, or `cores_each` cores, or one."""
    nodes = [node for node in ray.nodes() if node["Alive"] and _amount(node, "CPU")]
    cores = sum(_amount(node, "CPU") for node in nodes)
    if not cores:
        raise InputError("The Ray cluster has no cores to offer: start its workers first.")
    if gpus_each > 1 or (gpus_each and any(_amount(node, "GPU") for node in nodes)):
        return _place_on_gpus(nodes, wanted, gpus_each)
    memory = sum(_amount(node, "memory") for node in nodes)
    count = wanted or max(1, min(cores // (cores_each or cores), memory // BYTES_EACH))
    if count > MAX_PER_CORE * cores:
        raise InputError(f"{count:,} workers were asked for, on {cores} cores: {_LOWER}")
    widest = max(_amount(node, "CPU") for node in nodes)
    return _share_cores(count, min(cores / count, widest))


def _place_on_gpus(nodes: list[Node], wanted: int | None, gpus_each: int) -> Placement:
    """An actor's GPUs are all on one node, so it is each node's that count."""
    seats = [(node, n) for node in nodes if (n := _amount(node, "GPU") // gpus_each)]
    room = sum(n for _, n in seats)
    if room < (wanted or 1):
        there = ", ".join(str(_amount(node, "GPU")) for node in nodes)
        raise InputError(
            f"{wanted or 1} x {gpus_each} GPUs were asked for, with each {gpus_each} on one node, "
            f"and the nodes have {there}: {_LOWER}"
        )
    devices = []
    for node, _ in seats:
        for gpu in ray.get(_probe_gpus(node["NodeID"])):
            if gpu.fault:
                raise InputError(
                    f"The {gpu.name} of the Ray node {node['NodeManagerAddress']} cannot be used "
                    f"({gpu.fault}): start that node with --num-gpus=0, or set profile=cpu."
                )
            devices.append(gpu)
    count = wanted or room
    cores_each = min(_amount(node, "CPU") / min(n, count) for node, n in seats)
    return _share_cores(count, cores_each, gpus_each, tuple(devices))


def _share_cores(
    count: int, cores_each: float, gpus: int = 0, devices: tuple[Gpu, ...] = ()
) -> Placement:
    threads = max(1, min(int(cores_each), MAX_THREADS))
    return Placement(count, threads, gpus, min(1, int(cores_each / 2 * 100) / 100), devices)


def _amount(node: Node, resource: str) -> int:
    return int(node["Resources"].get(resource, 0))


@cache
def _probe_gpus(node_id: str) -> ray.ObjectRef:
    """Ask a node's torch about its GPUs: Ray counts any maker's, usable or not.

    The task reserves nothing, so it does not wait for a busy GPU, and its process then ends.
    """
    probe = ray.remote(num_cpus=0, max_calls=1)(find_gpus).options(
        scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
        runtime_env={"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}},
    )
    return probe.remote()
