"""NeuMF (He et al., 2017): user and item vectors, through a product branch and an MLP branch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from thaw_core.models.backbone import BaseBackbone
from thaw_core.models.items import ItemEncoder
from thaw_core.models.lookup import SparseLookup
from thaw_core.settings import Train

FIRST_LAYER_SIZE, SECOND_LAYER_SIZE = 32, 16


class NeuMF(BaseBackbone):
    """Scores a user and an item by a weighted dot product (GMF) plus an MLP.

    Half of each embedding feeds each branch. Query and target vectors are the concatenation
    [product branch | that side's term of the MLP's first layer].
    """

    name = "neumf"
    reads_history = False

    def __init__(self, items: ItemEncoder, users: int, max_history: int, settings: Train) -> None:
        super().__init__(items, users, max_history, settings)
        self.branch = settings.width // 2
        self.users = nn.Parameter(torch.randn(max(1, users), settings.width) * 0.02)
        self.lookup = SparseLookup("users")
        self.dropout = nn.Dropout(settings.dropout or 0)
        self.product = nn.Parameter(torch.ones(self.branch))
        # A linear layer over [user, item] is the sum of one over each, so each is computed once.
        self.first_of_user = nn.Linear(self.branch, FIRST_LAYER_SIZE)
        self.first_of_item = nn.Linear(self.branch, FIRST_LAYER_SIZE, bias=False)
        self.second = nn.Linear(FIRST_LAYER_SIZE, SECOND_LAYER_SIZE)
        self.output = nn.Linear(SECOND_LAYER_SIZE, 1, bias=False)
        # Embeddings start small. Any bias would swamp them, and leave each unit always on or off.
        nn.init.zeros_(self.first_of_user.bias)
        nn.init.zeros_(self.second.bias)

    def states(
        self, users: NDArray[np.int64], history: Tensor, lengths: NDArray[np.int64]
    ) -> tuple[Tensor, Tensor]:
        product, mlp = self.dropout(self.lookup(self.users, users)).chunk(2, dim=1)
        states = torch.cat([product * self.product, self.first_of_user(mlp)], dim=1)
        return states, self.tensor(np.repeat(np.arange(len(users)), lengths))

    def targets(self, items: Tensor) -> Tensor:
        product, mlp = items.chunk(2, dim=1)
        return torch.cat([product, self.first_of_item(mlp)], dim=1)

    def scores(self, queries: Tensor, targets: Tensor) -> Tensor:
        product = queries[:, : self.branch] @ targets[:, : self.branch].T
        return product + self._mlp(queries[:, None, self.branch :] + targets[:, self.branch :])

    def paired_scores(self, queries: Tensor, targets: Tensor) -> Tensor:
        product = (queries * targets)[:, : self.branch].sum(-1)
        return product + self._mlp((queries + targets)[:, self.branch :])

    def _mlp(self, first: Tensor) -> Tensor:
        return self.output(self.second(first.relu()).relu()).squeeze(-1)

    def scorer_parameters(self) -> dict[str, Tensor]:
        return {
            "weight": self.second.weight.T,
            "bias": self.second.bias,
            "output": self.output.weight[0],
        }
