"""From query and item vectors to scores, in NumPy, so that Spark needs no torch.

Scores are computed in float64 and rounded to float32. That hides the rounding noise of BLAS,
which differs with the shape of a tile: a query's scores do not depend on its neighbours, and
items with equal vectors tie exactly.
"""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Scorer(Protocol):
    def __call__(self, queries: NDArray, items: NDArray[np.float64]) -> NDArray[np.float32]:
        """[Q, d] and [N, d] to [Q, N]."""


@dataclass(frozen=True)
class DotProduct:
    def __call__(self, queries: NDArray, items: NDArray[np.float64]) -> NDArray[np.float32]:
        return (queries.astype(np.float64) @ items.T).astype(np.float32)

    @staticmethod
    def paired(queries: NDArray, items: NDArray, rows: NDArray, columns: NDArray) -> NDArray:
        """The same scores, for just these cells."""
        scores, exact = np.empty(len(rows), np.float32), queries.astype(np.float64)
        step = max(1, 2**15 // items.shape[1])  # the gathered vectors stay in the cache
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            gathered = items.take(columns[part], axis=0).astype(np.float64)
            scores[part] = np.vecdot(exact.take(rows[part], axis=0), gathered)
        return scores


@dataclass(frozen=True)
class ProductAndMlp:
    """NeuMF: a dot product, plus an MLP over the user and the item.

    The MLP's first layer is a sum of a user's part and an item's, so the vectors carry it: they
    are [dot product | first layer]. A query's first column is 1 for a user whom the model
    does not know, and who gets no MLP branch.
    """

    weight: NDArray = field(repr=False)  # [first layer, second layer]
    bias: NDArray = field(repr=False)
    output: NDArray = field(repr=False)

    def __call__(self, queries: NDArray, items: NDArray[np.float64]) -> NDArray[np.float32]:
        split = items.shape[1] - len(self.weight)
        scores = queries[:, :split].astype(np.float64) @ items[:, :split].T
        users = queries[:, split:]
        known = np.flatnonzero(queries[:, 0] == 0)
        # A user has the same vector at every moment.
        distinct, which = np.unique(users[known], axis=0, return_inverse=True)
        scores[known] += self._mlp(distinct, items[:, split:])[which]
        return scores.astype(np.float32)

    def _mlp(self, users: NDArray, items: NDArray[np.float64]) -> NDArray[np.float64]:
        scores = np.empty((len(users), len(items)))
        weight, tile = self.weight.T.astype(np.float64), 2048  # a tile's layers stay in the cache
        for start in range(0, len(items), tile):
            block = np.ascontiguousarray(items[start : start + tile].T)
            for row, user in enumerate(users):
                # relu(a + b) = max(a, -b) + b, which saves a pass over the tile in each layer.
                shift = weight @ user + self.bias
                second = weight @ np.maximum(block, -user[:, None])
                np.maximum(second, -shift[:, None], out=second)
                scores[row, start : start + tile] = self.output @ second + self.output @ shift
        return scores


def scorer_from(parameters: dict[str, NDArray]) -> Scorer:
    """The scorer that a model's `scorer_parameters` describe."""
    return ProductAndMlp(**parameters) if parameters else DotProduct()
