"""Embedding lookups whose cost does not depend on the size of the table."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from thaw_core.hardware.transfers import upload


class SparseLookup(nn.Module):
    """Reads rows of an embedding table, and gives the table a sparse gradient.

    The table is a parameter of the parent module, where it is called `name`.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.pending_update: Callable[[Tensor], Tensor] | None = None
        """Set by `LazyAdam`: gives the updates of some rows that it has not yet applied."""
        self._read: list[NDArray] = []

    def forward(self, table: Tensor, rows: NDArray) -> Tensor:
        on_device = upload(rows, table.device)
        vectors = F.embedding(on_device, table, sparse=True)
        if not self.training:
            return vectors
        if vectors.requires_grad:
            self._read.append(rows)
        return vectors + self.pending_update(on_device) if self.pending_update else vectors

    def pop_rows(self) -> NDArray:
        """The rows of the gradient since the last call. Asking a GPU for them would wait for it."""
        rows, self._read = np.concatenate([np.empty(0, np.int64), *self._read]), []
        return rows


def sparse_lookups(model: nn.Module) -> dict[Tensor, SparseLookup]:
    """Map each embedding table of a model to the lookup that reads it."""
    return {
        owner.get_parameter(child.name): child
        for owner in model.modules()
        for child in owner.children()
        if isinstance(child, SparseLookup)
    }
