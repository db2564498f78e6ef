"""Faster stand-ins for two of torch's operations on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def dropout(values: Tensor, rate: float) -> Tensor:
    """torch draws 64 random bits for each value, which takes longer than a linear layer."""
    if not rate or values.device.type != "cpu":
        return F.dropout(values, rate)
    bits = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    draws = bits.view(torch.int16)[: values.numel()].view_as(values)
    return values * (draws >= int(rate * 2**16) - 2**15).to(values.dtype).div_(1 - rate)


class _Linear(nn.Module):
    """torch multiplies float32 matrices with MKL, which leaves AVX-512 unused on AMD's processors.

    oneDNN, which torch also ships, uses it everywhere.
    """

    def __init__(self, plain: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = plain.weight, plain.bias

    def forward(self, values: Tensor) -> Tensor:
        return F.linear(values.contiguous().to_mkldnn(), self.weight, self.bias).to_dense()


def use_onednn(model: nn.Module) -> nn.Module:
    """The same model, changed in place where that helps. It can no longer be trained."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear and child.weight.dtype == torch.float32:
                    setattr(parent, name, _Linear(child))
    return model
