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
    """Why torch cannot use it."""


GPUS = TypeAdapter(list[Gpu])


def find_gpus() -> list[Gpu]:
    """The visible GPUs in CUDA's order. If CUDA does not start, one entry that says why."""
    import torch  # takes seconds

    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # the first is for a torch built without CUDA
        return [Gpu(name="GPU", fault=str(error).strip().partition("\n")[0])]
    found, built = [], torch.cuda.get_arch_list()
    for index in range(torch.cuda.device_count()):
        device = torch.cuda.get_device_properties(index)
        fault = (
            f"torch {torch.__version__} has no kernels for compute capability "
            f"{device.major}.{device.minor}"
        )
        found.append(
            Gpu(
                name=device.name,
                memory=device.total_memory,
                has_bfloat16=has_bfloat16(f"cuda:{index}"),
                fault=None if _has_kernels(built, 10 * device.major + device.minor) else fault,
            )
        )
    return found


def has_bfloat16(device: str) -> bool:
    """Whether a CUDA device has instructions for bfloat16."""
    import torch

    return torch.cuda.get_device_capability(device) >= BFLOAT16_CAPABILITY


def half_precision(gpus: Iterable[Gpu]) -> Literal["bfloat16", "float16"]:
    """The 16-bit type that all of these GPUs have."""
    return "bfloat16" if all(gpu.has_bfloat16 for gpu in gpus) else "float16"


def _has_kernels(built: list[str], capability: int) -> bool:
    """Machine code (`sm_80`) runs on later GPUs of its major version, PTX (`compute_80`) on all."""
    for name in built:
        kind, _, number = name.partition("_")
        if kind not in ("sm", "compute"):
            return True  # ROCm's, which have no such rule
        needed = int(number.rstrip("af"))
        if needed <= capability and (kind == "compute" or needed // 10 == capability // 10):
            return True
    return False


if __name__ == "__main__":
    print(GPUS.dump_json(find_gpus()).decode())
