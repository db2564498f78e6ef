"""Collective operations for data-parallel training, all built on one all-reduce."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from thaw_core.hardware.transfers import upload
from thaw_core.models.lookup import sparse_lookups


@dataclass(frozen=True)
class DistributedContext:
    """One worker's place among those that train a model. The default is a single CPU worker.

    Every worker must call the same methods in the same order.
    """

    rank: int = 0
    world_size: int = 1
    device: str = "cpu"
    all_reduce: Callable[[Tensor], object] = lambda _: None
    """Replaces a tensor, in place, with its sum over the workers."""

    def __post_init__(self) -> None:
        # cuDNN's attention compiles a plan for each new shape, and batches seldom repeat one.
        if self.device != "cpu":
            torch.backends.cuda.enable_cudnn_sdp(False)

    def totals(self, values: NDArray) -> NDArray:
        """Sum an array over the workers."""
        if self.world_size == 1:
            return values
        tensor = upload(values, self.device)
        self.all_reduce(tensor)
        return tensor.cpu().numpy()

    def total(self, value: float) -> float:
        """Sum a number over the workers."""
        return float(self.totals(np.array(value, float)))

    def union(self, values: NDArray) -> NDArray[np.int64]:
        """The sorted distinct values of all workers."""
        local = np.unique(values).astype(np.int64)
        if self.world_size == 1:
            return local
        counts = self.totals((np.arange(self.world_size) == self.rank) * len(local))
        padding = counts[: self.rank].sum(), counts[self.rank + 1 :].sum()
        return np.unique(self.totals(np.pad(local, padding))) if counts.any() else local

    def add_gradients(self, model: nn.Module) -> None:
        """Sum the gradients over the workers. A worker whose batch was empty adds zeros."""
        sparse, dense = sparse_lookups(model), []
        for parameter in model.parameters():
            if parameter not in sparse:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                dense.append(parameter.grad)
            else:
                parameter.grad = self._summed_rows(parameter, sparse[parameter].pop_rows())
        if self.world_size > 1:
            self.all_reduce(flat := torch.cat([gradient.ravel() for gradient in dense]))
            for gradient, summed in zip(dense, flat.split([g.numel() for g in dense]), strict=True):
                gradient.copy_(summed.view_as(gradient))

    def _summed_rows(self, table: Tensor, read: NDArray) -> Tensor | None:
        """Sum and coalesce a table's sparse gradient, sending only the rows that a worker read."""
        touched = self.union(read)
        if not len(touched):
            return None
        rows = upload(touched, table.device)
        values = table.new_zeros((len(rows), table.shape[1]))
        if (local := table.grad) is not None:
            values.index_add_(0, torch.searchsorted(rows, local._indices()[0]), local._values())
        if self.world_size > 1:
            self.all_reduce(values)
        return torch.sparse_coo_tensor(
            rows[None], values, table.shape, is_coalesced=True, check_invariants=False
        )

    @torch.no_grad()
    def broadcast_parameters(self, model: nn.Module) -> None:
        """Give every worker the parameters of rank 0."""
        for parameter in model.parameters() if self.world_size > 1 else ():
            self.all_reduce(parameter.mul_(self.rank == 0))
