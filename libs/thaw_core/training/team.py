"""The workers that train one model together."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    device: str = "cpu"
    all_reduce: Callable[[Tensor], object] = lambda _: None
    """Replaces a tensor, in place, with its sum over the workers."""

    @property
    def share(self) -> pc.Expression:
        """This worker's rows of a table: a range of their hashed `key`."""
        low, high = (-(2**63) + n * 2**64 // self.size for n in (self.rank, self.rank + 1))
        return (pc.field("key") >= low) & (pc.field("key") <= high - 1)

    def total(self, value: float) -> float:
        tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
        self.all_reduce(tensor)
        return tensor.item()

    def union(self, items: NDArray, catalog_size: int) -> NDArray:
        """The distinct items of all workers, in order."""
        if self.size == 1:
            return np.unique(items)
        marks = torch.from_numpy(np.bincount(items, minlength=catalog_size)).to(self.device)
        self.all_reduce(marks)
        return np.flatnonzero(marks.cpu().numpy())

    def add_gradients(self, model: nn.Module) -> None:
        """Sum the gradients over the workers. One whose batch was empty adds zeros."""
        for parameter in model.parameters():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            self.all_reduce(parameter.grad)

    @torch.no_grad()
    def copy_leader(self, model: nn.Module) -> None:
        for parameter in model.parameters():
            self.all_reduce(parameter.mul_(self.rank == 0))
