"""The base class of the torch networks that `thaw_core.training` fits."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from thaw_core.hardware.transfers import upload
from thaw_core.models.items import ItemEncoder
from thaw_core.settings import Train


class BaseBackbone(nn.Module, ABC):
    """A network that turns users and their histories into query vectors, and scores items.

    Shapes: a batch has B histories with T events in all, and gives S query vectors of size d.

    Args:
        items: Turns catalog positions into item vectors of size `settings.width`.
        users: The number of known users.
        max_history: The length of the longest history.
    """

    name: ClassVar[str]
    """Its entry in `thaw_core.settings.runs.BACKBONES`."""
    reads_history: ClassVar[bool] = True
    """If False, the model knows users by id, and gives an unknown user the `popular` list."""

    def __init__(self, items: ItemEncoder, users: int, max_history: int, settings: Train) -> None:
        super().__init__()
        self.items, self.max_history = items, max_history

    @abstractmethod
    def states(
        self, users: NDArray[np.int64], history: Tensor, lengths: NDArray[np.int64]
    ) -> tuple[Tensor, Tensor]:
        """Encode a batch of histories.

        Args:
            users: Each history's row in the user vocabulary, [B].
            history: The item vectors of all events, history after history, [T, width].
            lengths: The number of events in each history, [B].

        Returns:
            The query vectors, [S, d], and for each event the row of the query vector that
            predicts the next event, [T].
        """

    def targets(self, items: Tensor) -> Tensor:
        """Project item vectors to the [n, d] vectors that queries are scored against."""
        return items

    def scores(self, queries: Tensor, targets: Tensor) -> Tensor:
        """Score every query against every target: [S, n]."""
        return queries @ targets.T

    def paired_scores(self, queries: Tensor, targets: Tensor) -> Tensor:
        """Score each query against its own target: [S]."""
        return (queries * targets).sum(-1)

    def scorer_parameters(self) -> dict[str, Tensor]:
        """What `thaw_core.ranking.scorers` needs to compute `scores` without torch."""
        return {}

    def queries(
        self, users: NDArray[np.int64], history: Tensor, lengths: NDArray[np.int64]
    ) -> Tensor:
        """The query vector at the end of each history: [B, d]."""
        states, state_rows = self.states(users, history, lengths)
        return states.index_select(0, state_rows[self.tensor(np.cumsum(lengths) - 1)])

    def query(self, history: Tensor) -> Tensor:
        """The query vector of one history, from [T, width] to [d], for export to ONNX.

        It must use torch operations alone. A backbone without it is served by the full install.
        """
        raise NotImplementedError

    def tensor(self, values: NDArray) -> Tensor:
        """Copy an array to this model's device, without waiting for the device."""
        return upload(values, next(self.parameters()).device)
