"""The workers that train one model together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from thaw_core.io import tables
from thaw_core.io.tables import Snapshot
from thaw_core.models.lookup import lookups

Stream = Callable[[Snapshot, list[pc.Expression]], Iterator[pa.Table]]


def read_in_turn(table: Snapshot, filters: list[pc.Expression]) -> Iterator[pa.Table]:
    rows = tables.dataset(table)
    return (rows.to_table(filter=where) for where in filters)


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    world_size: int = 1
    device: str = "cpu"
    all_reduce: Callable[[Tensor], object] = lambda _: None
    """Replaces a tensor, in place, with its sum over the workers."""
    stream: Stream = read_in_turn
    """A table's rows for each filter, in order."""

    def totals(self, values: NDArray) -> NDArray:
        tensor = torch.tensor(values, device=self.device)
        self.all_reduce(tensor)
        return tensor.cpu().numpy()

    def total(self, value: float) -> float:
        return float(self.totals(np.array(value, float)))

    def union(self, values: NDArray) -> NDArray[np.int64]:
        """The distinct values of all workers, in order."""
        mine = np.unique(values).astype(np.int64)
        if self.world_size == 1:
            return mine
        counts = self.totals((np.arange(self.world_size) == self.rank) * len(mine))
        room = counts[: self.rank].sum(), counts[self.rank + 1 :].sum()
        return np.unique(self.totals(np.pad(mine, room))) if counts.any() else mine

    def add_gradients(self, model: nn.Module) -> None:
        """Sum the gradients over the workers. One whose batch was empty adds zeros."""
        sparse, dense = lookups(model), []
        for parameter in model.parameters():
            if parameter not in sparse:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                dense.append(parameter.grad)
            elif self.world_size > 1:
                parameter.grad = self._summed_rows(parameter)
        if self.world_size > 1:
            self.all_reduce(flat := torch.cat([gradient.ravel() for gradient in dense]))
            for gradient, summed in zip(dense, flat.split([g.numel() for g in dense]), strict=True):
                gradient.copy_(summed.view_as(gradient))

    def _summed_rows(self, table: Tensor) -> Tensor | None:
        """Only the rows that some worker touched are sent."""
        mine = None if table.grad is None else table.grad.coalesce()
        touched = self.union(np.empty(0) if mine is None else mine.indices()[0].cpu().numpy())
        if not len(touched):
            return None
        rows = torch.from_numpy(touched).to(table.device)
        values = table.new_zeros((len(rows), table.shape[1]))
        if mine is not None:
            values[torch.searchsorted(rows, mine.indices()[0])] = mine.values()
        self.all_reduce(values)
        return torch.sparse_coo_tensor(
            rows[None], values, table.shape, is_coalesced=True, check_invariants=False
        )

    @torch.no_grad()
    def broadcast_parameters(self, model: nn.Module) -> None:
        for parameter in model.parameters():
            self.all_reduce(parameter.mul_(self.rank == 0))
