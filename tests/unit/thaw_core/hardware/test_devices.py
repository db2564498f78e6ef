from types import SimpleNamespace

import pytest
import torch

from thaw_core.hardware.devices import find_gpus

BUILT = ["sm_75", "sm_80", "sm_90a", "sm_100"]


@pytest.mark.parametrize(
    ("capability", "built", "is_usable", "has_bfloat16"),
    [
        ((7, 0), BUILT, False, False),
        ((7, 5), BUILT, True, False),
        ((8, 9), BUILT, True, True),
        ((12, 0), BUILT, False, True),
        ((12, 0), [*BUILT, "compute_100"], True, True),
    ],
)
def test_a_gpu_is_usable_if_torch_has_its_kernels(
    monkeypatch, capability, built, is_usable, has_bfloat16
):
    major, minor = capability
    answers = {
        "init": None,
        "device_count": 1,
        "get_arch_list": built,
        "get_device_capability": capability,
        "get_device_properties": SimpleNamespace(
            name="X", total_memory=9, major=major, minor=minor
        ),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    (gpu,) = find_gpus()
    assert (gpu.fault is None, gpu.has_bfloat16, gpu.memory) == (is_usable, has_bfloat16, 9)
