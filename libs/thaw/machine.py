"""What this machine has."""

import os
import shutil
import subprocess

from thaw_core.settings import Resources


def cores(resources: Resources) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return resources.cpus or allowed or 1


def gpus() -> list[str]:
    """The names of the NVIDIA GPUs, found without the seconds that importing torch takes."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if answer.returncode else answer.stdout.splitlines()
