"""The CUDA devices of this machine, as the installed torch sees them.

`python -m thaw_core.hardware.devices` prints them as JSON, for a process without torch.
"""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, TypeAdapter

BFLOAT16_CAPABILITY = (8, 0)
"""Older GPUs only emulate bfloat16, and vLLM refuses it on them."""


class Gpu(BaseModel, frozen=True):
    name: str
    memory: int = 0
    """In bytes."""
    has_bfloat16: bool = False
    fault: str | None = None
    """Why torch cannot use it, or None if it can."""


GPUS = TypeAdapter(list[Gpu])


def find_gpus() -> list[Gpu]:
    """List the visible GPUs in CUDA's order. If CUDA does not start, one entry says why."""
    import torch  # takes seconds

    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # a CPU-only torch raises AssertionError
        return [Gpu(name="GPU", fault=str(error).strip().partition("\n")[0])]
    gpus, architectures = [], torch.cuda.get_arch_list()
    for index in range(torch.cuda.device_count()):
        device = torch.cuda.get_device_properties(index)
        fault = (
            f"torch {torch.__version__} has no kernels for compute capability "
            f"{device.major}.{device.minor}"
        )
        gpus.append(
            Gpu(
                name=device.name,
                memory=device.total_memory,
                has_bfloat16=has_bfloat16(f"cuda:{index}"),
                fault=None
                if _has_kernels(architectures, 10 * device.major + device.minor)
                else fault,
            )
        )
    return gpus


def has_bfloat16(device: str) -> bool:
    """Whether a CUDA device has instructions for bfloat16."""
    import torch

    return torch.cuda.get_device_capability(device) >= BFLOAT16_CAPABILITY


def half_precision(gpus: Iterable[Gpu]) -> Literal["bfloat16", "float16"]:
    """Choose the 16-bit dtype that all of these GPUs support."""
    return "bfloat16" if all(gpu.has_bfloat16 for gpu in gpus) else "float16"


def _has_kernels(architectures: list[str], capability: int) -> bool:
    """Tell whether torch was built for a compute capability, given as 80 for 8.0.

    Machine code (`sm_80`) runs on later GPUs of the same major version, and PTX (`compute_80`) on
    all later ones.
    """
    for name in architectures:
        kind, _, number = name.partition("_")
        if kind not in ("sm", "compute"):
            return True  # a ROCm architecture, to which this rule does not apply
        needed = int(number.rstrip("af"))
        if needed <= capability and (kind == "compute" or needed // 10 == capability // 10):
            return True
    return False


if __name__ == "__main__":
    print(GPUS.dump_json(find_gpus()).decode())
