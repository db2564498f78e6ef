"""Embedding lookups whose cost does not depend on the size of the table."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F


class SparseLookup(nn.Module):
    """Reads rows of an embedding table, and gives the table a sparse gradient.

    The table is a parameter of the parent module, where it is called `name`.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.pending_update: Callable[[Tensor], Tensor] | None = None
        """Set by `LazyAdam`: gives the updates of some rows that it has not yet applied."""

    def forward(self, table: Tensor, rows: Tensor) -> Tensor:
        vectors = F.embedding(rows, table, sparse=True)
        return (
            vectors + self.pending_update(rows)
            if self.pending_update and self.training
            else vectors
        )


def sparse_lookups(model: nn.Module) -> dict[Tensor, SparseLookup]:
    """Map each embedding table of a model to the lookup that reads it."""
    return {
        owner.get_parameter(child.name): child
        for owner in model.modules()
        for child in owner.children()
        if isinstance(child, SparseLookup)
    }
