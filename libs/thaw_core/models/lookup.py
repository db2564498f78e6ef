"""Reading some rows of an embedding table, at a cost that does not depend on its size."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F


class Lookup(nn.Module):
    """Gives the table a sparse gradient. The table itself is its owner's parameter `name`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.owed: Callable[[Tensor], Tensor] | None = None
        """An optimizer's updates of these rows that the table does not hold yet."""

    def forward(self, table: Tensor, rows: Tensor) -> Tensor:
        vectors = F.embedding(rows, table, sparse=True)
        return vectors + self.owed(rows) if self.owed and self.training else vectors


def lookups(model: nn.Module) -> dict[Tensor, Lookup]:
    """Each embedding table of a model, and what reads it."""
    return {
        owner.get_parameter(child.name): child
        for owner in model.modules()
        for child in owner.children()
        if isinstance(child, Lookup)
    }
