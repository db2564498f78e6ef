"""The rules of CUDA that the fake device imitates. On a real one, this checks the imitation."""

import numpy as np
import pytest
import torch
from fake_cuda import synchronising_calls

from thaw_core.hardware.devices import find_gpus
from thaw_core.hardware.transfers import upload


@pytest.mark.parametrize(
    "fault",
    [
        lambda there, here: there + here,
        lambda there, here: torch.cat([there.view(-1), here]),
        lambda there, here: here[there.long()],
        lambda there, here: torch.nn.Linear(3, 1)(there),
        lambda there, here: torch.nn.Linear(3, 1).to(there.device)(here),
        lambda there, here: setattr(there.requires_grad_(), "grad", here),
    ],
)
def test_mixing_devices_raises(cuda, fault):
    with pytest.raises(RuntimeError, match="device"):
        fault(torch.ones(3, device=cuda), torch.ones(3))


def test_numpy_needs_a_copy_on_the_host(cuda):
    there = torch.arange(3).to(cuda)[torch.tensor([2, 0])] * torch.tensor(2)
    with pytest.raises(TypeError, match="cuda:0"):
        there.numpy()
    assert there.cpu().numpy().tolist() == [4, 0]
    assert there.device == torch.device(cuda)


def test_a_plain_copy_waits_for_the_device_and_an_upload_does_not(cuda):
    with synchronising_calls() as by_upload:
        there = upload(np.arange(3), cuda)
    with synchronising_calls() as by_copies:
        torch.tensor(np.arange(3), device=cuda)
        here = there.cpu()
    assert (len(by_upload), len(by_copies), here.tolist()) == (0, 2, [0, 1, 2])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no real GPU")
def test_a_gpu_that_runs_kernels_is_found_usable():
    assert torch.ones(2, device="cuda:0").sum().item() == 2
    first = find_gpus()[0]
    assert (first.fault, first.memory) == (None, torch.cuda.mem_get_info(0)[1])
    assert first.has_bfloat16 == torch.cuda.is_bf16_supported(including_emulation=False)
