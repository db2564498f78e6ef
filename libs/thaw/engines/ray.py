"""Build the environment of Ray's driver: on loopback with no telemetry, or for a cluster."""

import json
import os
import site
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from huggingface_hub import constants as hub

from thaw.engines.process import (
    Environment,
    inherited_environment,
    is_loopback,
    require_listening,
    source_folders,
)
from thaw.runtime.machine import cores, gpus
from thaw_core import logs
from thaw_core.errors import InputError
from thaw_core.settings import Resources

OBJECT_STORE_BYTES = 2**28
"""Small, since workers exchange data through files. It holds only jobs and prefetched batches."""

WORKER_VARIABLES = {
    logs.WORKER_VARIABLE: "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "OMP_WAIT_POLICY": "PASSIVE",  # Spark works meanwhile, and a spinning thread would starve it
    "GOMP_SPINCOUNT": "10000",  # but to sleep between two operators costs a quarter of an epoch
    # glibc otherwise hands each large tensor back to the kernel, and NeuMF then spends most
    # of a step on page faults.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**29),
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "USE_HUB_KERNELS": "NO",  # transformers would fetch CUDA kernels from the Hub, and run them
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    # Run vLLM inside the actor, so that the GPU is free for training once the actor is gone.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # a Ray actor has threads, and may not fork
}
"""Set in every Ray process that runs thaw's code, locally or on a cluster."""
_BIND_TO_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, on Linux too


def uses_job_api(resources: Resources) -> bool:
    """Whether `ray_address` is a dashboard's URL, so that stages are submitted as Ray jobs."""
    return (resources.ray_address or "").startswith(("http://", "https://"))


def require_cluster(resources: Resources) -> None:
    """Raise InputError if the configured Ray cluster cannot be reached or refuses jobs."""
    address = resources.ray_address or "auto"
    if not uses_job_api(resources):
        if address != "auto":
            require_listening(address, "ray_address")
        return
    if not find_spec("aiohttp_cors"):
        raise InputError("Submitting Ray jobs needs more of Ray: install thaw's cluster extra.")
    # Ray's own client knows where tokens and certificates are kept.
    command = [sys.executable, "-m", "thaw_workers.relay", "--check"]
    variables = _cluster_environment(address)
    check = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if check.returncode:
        raise InputError(
            f"Ray at {address} takes no job ({check.stdout.strip()[:200]}): check "
            "resources.ray_address, and RAY_AUTH_MODE=token and RAY_AUTH_TOKEN if it wants a token."
        )


def environment(resources: Resources, temp: Path) -> Environment:
    """Return the driver's environment. `THAW_RAY_INIT` holds the arguments of `ray.init`."""
    if resources.ray_address:
        return _cluster_environment(resources.ray_address)
    # Ray's own count would include Apple's GPU, and GPUs that torch cannot use.
    usable_gpus = gpus() if resources.use_gpus else {}
    init = {
        "address": "local",
        "num_cpus": cores(resources),
        "num_gpus": len(usable_gpus),
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE_BYTES,
        "_temp_dir": str(temp),
    }
    return loopback_environment(temp) | {
        "THAW_RAY_INIT": json.dumps(init),
        "CUDA_VISIBLE_DEVICES": ",".join(usable_gpus),
        "HF_HUB_OFFLINE": "1",  # the command has fetched the models, into the user's own cache
    }


def _cluster_environment(address: str) -> Environment:
    code = list(map(str, source_folders("thaw_workers")))
    init = {
        "address": address,
        "runtime_env": {"env_vars": WORKER_VARIABLES, "py_modules": code},
    }
    variables = inherited_environment("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS") | WORKER_VARIABLES
    variables["THAW_RAY_INIT"] = json.dumps(init)
    return variables | (_BIND_TO_LOOPBACK if is_loopback(address) else {})


def job_environment() -> Environment:
    """Return the environment of a driver that runs inside `ray job submit`.

    The submitter has installed the code. Variables that the job already sets are not set again,
    since Ray refuses that.
    """
    unset = {name: value for name, value in WORKER_VARIABLES.items() if name not in os.environ}
    init = {"runtime_env": {"env_vars": unset}}
    return inherited_environment() | unset | {"THAW_RAY_INIT": json.dumps(init)}


def loopback_environment(temp: Path) -> Environment:
    """Return the environment that keeps a local Ray's processes on loopback."""
    # Ray asks a cloud metadata address which cloud it is on, even with usage statistics off,
    # unless this file is in its HOME. So it gets a HOME of its own.
    (home := temp / "home").mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    loopback = socket.if_indextoname(1)
    if (aws := Path.home() / ".aws").exists() and not (home / ".aws").exists():
        (home / ".aws").symlink_to(aws)
    return (
        inherited_environment("RAY_")
        | WORKER_VARIABLES
        | _BIND_TO_LOOPBACK
        | {
            "HOME": str(home),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_MODE": "token",  # the machine's other users can reach loopback too
            "RAY_worker_niceness": "0",
            "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process, for clouds' spot instances
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "HF_HOME": str(Path(hub.HF_HOME).absolute()),
            "HF_HUB_CACHE": str(Path(hub.HF_HUB_CACHE).absolute()),
            # vLLM compiles for minutes at its first start, and keeps the result under HOME.
            "VLLM_CACHE_ROOT": os.environ.get("VLLM_CACHE_ROOT")
            or str(Path.home() / ".cache/vllm"),
        }
    )
