"""Local Ray: the settings that keep it on loopback, with no telemetry."""

import json
import os
import site
import socket
from pathlib import Path

from huggingface_hub import constants as hub

from thaw.engines.process import Environment, inherited
from thaw.machine import cores
from thaw_core.settings import Resources

OBJECT_STORE_BYTES = 2**28
"""Workers exchange data through files, so the store holds only lists of jobs."""


def environment(resources: Resources, temp: Path) -> Environment:
    # Ray asks a cloud metadata address which cloud it is on, even with usage statistics off,
    # unless this file is in its HOME. So it gets a HOME of its own.
    home = temp / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    init = {
        "address": "local",
        "num_cpus": cores(resources),
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE_BYTES,
        "_temp_dir": str(temp),
    }
    loopback = socket.if_indextoname(1)
    return inherited("RAY_") | {
        "THAW_RAY_INIT": json.dumps(init),
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: bind to 127.0.0.1
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",  # the machine's other users can reach loopback too
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",
        "RAY_worker_niceness": "0",
        # glibc otherwise hands each large tensor back to the kernel, and NeuMF then spends most
        # of a step on page faults.
        "MALLOC_ARENA_MAX": "1",
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**29),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        # The command has already fetched the models, into the user's own cache.
        "HF_HOME": str(Path(hub.HF_HOME).absolute()),
        "HF_HUB_CACHE": str(Path(hub.HF_HUB_CACHE).absolute()),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        # Inside the actor, so that the GPU is free for training once the actor is gone.
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # a Ray actor has threads, and may not fork
        # vLLM compiles for minutes at its first start, and keeps the result under HOME.
        "VLLM_CACHE_ROOT": os.environ.get("VLLM_CACHE_ROOT") or str(Path.home() / ".cache/vllm"),
    }
