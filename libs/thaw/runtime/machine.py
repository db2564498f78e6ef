"""Find this machine's cores, GPUs and cache folder."""

import os
import shutil
import subprocess
import sys
from functools import cache
from itertools import count
from pathlib import Path

from thaw_core.hardware.devices import GPUS, Gpu
from thaw_core.settings import Resources

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
CPU_INFO = Path("/proc/cpuinfo")
DEFAULT_JUDGE_GB = 10
"""The `gpu` profile's judge has 6.2 GB of weights, and needs room for logits and a cache."""


def cores(resources: Resources) -> int:
    """Return how many cores to use: `resources.cpus`, or else all that this process may use.

    A container may see all of its host's cores and have a CPU quota of only a few.
    """
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [allowed or 1]
    if CPU_QUOTA.exists():
        quota, period = CPU_QUOTA.read_text().split()
        limits += [] if quota == "max" else [max(1, int(quota) // int(period))]
    return min(resources.cpus, limits[0]) if resources.cpus else min(limits)


def cpu_has_bfloat16() -> bool:
    """Whether this CPU has instructions for bfloat16, without which it is slower than float32."""
    return CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text()


def cache_folder() -> Path:
    """Return thaw's cache folder, which holds jars, input checksums and local copies of logs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "thaw"


def gpus() -> dict[str, Gpu]:
    """Return the GPUs that thaw would use, by their names in CUDA_VISIBLE_DEVICES.

    Small ones are left out if there are large ones, since the judge may land on any of them.
    """
    usable = {name: gpu for name, gpu in visible_gpus().items() if not gpu.fault}
    return {name: gpu for name, gpu in usable.items() if fits_default_judge(gpu)} or usable


def fits_default_judge(gpu: Gpu) -> bool:
    return gpu.memory >= DEFAULT_JUDGE_GB * 10**9


def visible_gpus() -> dict[str, Gpu]:
    """Return the NVIDIA GPUs, usable or not. Asking torch is slow, so nvidia-smi is tried first."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not shutil.which("nvidia-smi"):
        return {}
    names = visible.split(",") if visible else map(str, count())
    return dict(zip(names, _query_torch(visible), strict=False))


@cache
def _query_torch(_visible: str | None) -> list[Gpu]:
    """Ask torch in a subprocess, so that this process neither imports torch nor starts CUDA.

    The argument is only the cache's key.
    """
    if subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, check=False).returncode:
        return []
    command = [sys.executable, "-m", "thaw_core.hardware.devices"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        cause = answer.stderr.strip().rpartition("\n")[2]
        return [Gpu(name="GPU", fault=f"torch does not start: {cause}")]
    return GPUS.validate_json(answer.stdout.splitlines()[-1])
