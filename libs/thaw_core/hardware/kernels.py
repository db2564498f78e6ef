"""Faster CPU versions of torch's dropout and linear layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_ONEDNN_TYPES, _TYPICAL_ROWS = (torch.float32, torch.bfloat16), 256


def dropout(values: Tensor, rate: float) -> Tensor:
    """Apply dropout, drawing 16 random bits for each value on a CPU.

    torch draws 64, which takes longer than a linear layer.
    """
    if not rate or values.device.type != "cpu":
        return F.dropout(values, rate)
    bits = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    draws = bits.view(torch.int16)[: values.numel()].view_as(values)
    return values * (draws >= int(rate * 2**16) - 2**15).to(values.dtype).div_(1 - rate)


class _OneDnnLinear(nn.Module):
    """A linear layer for inference that runs on oneDNN, with its weights packed once.

    torch's default for float32, MKL, does not use AVX-512 on AMD processors. oneDNN ships with
    torch, and does. These are the operators that `torch.compile` uses for frozen weights.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROWS)
        self.bias = linear.bias

    def forward(self, values: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(values, self.weight, self.bias, "none", [], "")


def use_onednn(model: nn.Module) -> nn.Module:
    """On an AVX-512 CPU, switch a model's float32 and bfloat16 linear layers to oneDNN, in place.

    Return the model, which can then no longer be trained.
    """
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear and child.weight.dtype in _ONEDNN_TYPES:
                    setattr(parent, name, _OneDnnLinear(child))
    return model
