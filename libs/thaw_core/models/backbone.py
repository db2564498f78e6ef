"""What a trainable model provides. A new one is a module here with a `Backbone` class."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from thaw_core.models.items import ItemEncoder
from thaw_core.settings import Train


class BaseBackbone(nn.Module, ABC):
    reads_history: ClassVar[bool] = True
    """If not, the model knows users by id, and gives one it never saw the `popular` list."""

    def __init__(self, items: ItemEncoder, users: int, max_history: int, settings: Train) -> None:
        super().__init__()
        self.items = items

    @abstractmethod
    def states(
        self, users: Tensor, history: Tensor, lengths: NDArray[np.int64]
    ) -> tuple[Tensor, Tensor]:
        """Query vectors [S, d], and for each of the T events the one that holds after it, [T].

        `users` is [B]. `history` is [T, width]: the item vectors of B histories, end to end.
        """

    def targets(self, items: Tensor) -> Tensor:
        """From item vectors to the [n, d] vectors that queries are scored against."""
        return items

    def scores(self, queries: Tensor, targets: Tensor) -> Tensor:
        """Every query against every target: [S, n]."""
        return queries @ targets.T

    def paired_scores(self, queries: Tensor, targets: Tensor) -> Tensor:
        """Each query against its own target: [S]."""
        return (queries * targets).sum(-1)

    def scorer_parameters(self) -> dict[str, Tensor]:
        """What `thaw_core.ranking.scorers` needs to compute `scores` without torch."""
        return {}

    def queries(self, users: Tensor, history: Tensor, lengths: NDArray[np.int64]) -> Tensor:
        """The query vector at the end of each history: [B, d]."""
        states, after = self.states(users, history, lengths)
        return states[after[self.tensor(np.cumsum(lengths) - 1)]]

    def tensor(self, values: NDArray) -> Tensor:
        """An array on this model's device."""
        return torch.tensor(values, device=next(self.parameters()).device)
