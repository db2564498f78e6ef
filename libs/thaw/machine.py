"""What this machine has."""

import os
import shutil
import subprocess
from pathlib import Path

from thaw_core.settings import Resources

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores(resources: Resources) -> int:
    """A container may see all of its host's cores, and be allowed the time of a few."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [allowed or 1]
    if CPU_QUOTA.exists():
        quota, period = CPU_QUOTA.read_text().split()
        limits += [] if quota == "max" else [max(1, int(quota) // int(period))]
    return resources.cpus or min(limits)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "thaw"


def gpus() -> list[str]:
    """The names of the NVIDIA GPUs, found without the seconds that importing torch takes."""
    return _of_each_gpu("name")


def has_bfloat16() -> bool:
    return all(float(capability) >= 8 for capability in _of_each_gpu("compute_cap"))


def _of_each_gpu(field: str) -> list[str]:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if answer.returncode else answer.stdout.splitlines()
