"""What every run offers to the encode stage, and the two runs that need no training."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged

DECAY = 0.8
"""Each step back in a history counts this much of the step after it."""


class Recommender(ABC):
    """A query's vector depends on its user and history alone, never on the rest of its batch."""

    @abstractmethod
    def item_vectors(self) -> NDArray:
        """[catalog, d]"""

    @abstractmethod
    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        """[queries, d]. A history is oldest first, and not empty."""

    def scorer_parameters(self) -> dict[str, NDArray]:
        """For `thaw_core.ranking.scorers.scorer_from`. With none, a score is the dot product."""
        return {}

    def falls_back(self, users: list[str]) -> NDArray[np.bool_]:
        """Which of these users get the `popular` list."""
        return np.zeros(len(users), bool)


def recency_weights(histories: Ragged, catalog_size: int) -> sparse.csr_array:
    """[queries, catalog]: how much each item counts in each history. A row sums to one."""
    owners = histories.owners
    weights = DECAY ** (histories.lengths[owners] - 1.0 - histories.positions)
    weights /= np.bincount(owners, weights)[owners]
    shape = (len(histories), catalog_size)
    return sparse.csr_array((weights, histories.values, histories.offsets), shape=shape, copy=True)


def unit_length(vectors: NDArray) -> NDArray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


class Popular(Recommender):
    """Items by their number of training events."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    def item_vectors(self) -> NDArray:
        return self.catalog.column("events")[:, None].astype(np.float64)

    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        return np.ones((len(histories), 1))


class SimilarToHistory(Recommender):
    """Items by their cosine with the recency-weighted mean of the history's vectors."""

    def __init__(self, vectors: NDArray) -> None:
        self.vectors = vectors.astype(np.float64)

    def item_vectors(self) -> NDArray:
        return self.vectors

    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        return unit_length(recency_weights(histories, len(self.vectors)) @ self.vectors)
