"""The interface of every recommender, and the two baselines that need no training."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.features.vectors import unit_length
from thaw_core.models.dataset import TrainingData
from thaw_core.models.metadata import ModelConfig
from thaw_core.ranking.scorers import scorer_from

DECAY = 0.8
"""The weight of an event in a history, relative to the event after it."""


@dataclass(frozen=True)
class ModelState:
    """What a recommender has learned, in a form that is stored without pickling.

    A model may be loaded with a later catalog, in which items have other positions. So the state
    must name items by their ids.
    """

    arrays: dict[str, NDArray] = field(default_factory=dict)
    """Stored together in weights.safetensors."""
    documents: dict[str, str] = field(default_factory=dict)
    """JSON texts by name, each stored as NAME.json."""


class Recommender(ABC):
    """Encodes the items of one catalog, and queries, as vectors from which scores follow.

    A query's vector must depend on its user and history alone, never on the rest of its batch.

    A subclass that a run names has a `name` and `from_state`, and if it learns, `fit` and `state`.
    One that is only a part of another model needs just `item_vectors` and `query_vectors`.
    """

    name: ClassVar[str]
    """The `model` of the runs that use this class. See `thaw_core.models.registry`."""

    @classmethod
    def fit(cls, data: TrainingData, config: ModelConfig) -> "Recommender":
        """Learn from `data`, and return a model of its catalog. By default nothing is learned."""
        return cls.from_state(ModelState(), config, data.catalog)

    def state(self) -> ModelState:
        """What `from_state` needs to rebuild this model."""
        return ModelState()

    @classmethod
    def from_state(
        cls, state: ModelState, config: ModelConfig, catalog: Catalog, device: str = "cpu"
    ) -> "Recommender":
        """Rebuild a fitted model, for the catalog that it was fitted on or for a later one."""
        raise NotImplementedError(f"{cls.__name__} cannot be built from a state.")

    @abstractmethod
    def item_vectors(self) -> NDArray:
        """A vector for each item of the catalog: [items, d]."""

    def item_block(self, items: NDArray) -> NDArray:
        """The vectors of some items. Override it if all of them are too wide or slow to build."""
        return self.item_vectors()[items]

    @abstractmethod
    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        """A vector for each user and history: [queries, d].

        A history holds catalog positions, oldest first, and is not empty.
        """

    def scorer_parameters(self) -> dict[str, NDArray]:
        """The argument of `ranking.scorers.scorer_from`. If empty, a score is the dot product."""
        return {}

    def falls_back(self, users: list[str]) -> NDArray[np.bool_]:
        """For each user, whether the model cannot personalise and gives the `popular` list."""
        return np.zeros(len(users), bool)

    def encode(self, users: list[str], histories: Ragged) -> tuple[NDArray, NDArray]:
        """The query vectors and the item vectors."""
        return self.query_vectors(users, histories), self.item_vectors()

    def score(self, users: list[str], histories: Ragged) -> NDArray[np.float32]:
        """Score every item for each query: [queries, items]. Seen items are not left out."""
        queries, items = self.encode(users, histories)
        return scorer_from(self.scorer_parameters())(queries, items.astype(np.float64))


def latest_events(histories: Ragged, count: int) -> Ragged:
    """Truncate each history to its last `count` events."""
    return histories.where(histories.lengths[histories.owners] - histories.positions <= count)


def recency_weights(histories: Ragged, catalog_size: int) -> sparse.csr_array:
    """Each item's exponentially decayed weight in each history: [queries, items]. Rows sum to 1."""
    owners = histories.owners
    weights = DECAY ** (histories.lengths[owners] - 1.0 - histories.positions)
    weights /= np.bincount(owners, weights)[owners]
    shape = (len(histories), catalog_size)
    return sparse.csr_array((weights, histories.values, histories.offsets), shape=shape, copy=True)


class Popular(Recommender):
    """Scores each item by its number of training events."""

    name = "popular"

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    @classmethod
    def from_state(
        cls, state: ModelState, config: ModelConfig, catalog: Catalog, device: str = "cpu"
    ) -> Self:
        return cls(catalog)

    def item_vectors(self) -> NDArray:
        return self.catalog.column("events")[:, None].astype(np.float64)

    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        return np.ones((len(histories), 1))


class SimilarToHistory(Recommender):
    """Scores each item by its cosine with the recency-weighted mean of the history's vectors."""

    name = "text-history"

    def __init__(self, vectors: NDArray | sparse.csr_array) -> None:
        self.vectors = vectors

    @classmethod
    def from_state(
        cls, state: ModelState, config: ModelConfig, catalog: Catalog, device: str = "cpu"
    ) -> Self:
        return cls(catalog.text_vectors)

    def item_vectors(self) -> NDArray:
        return _dense(self.vectors)

    def item_block(self, items: NDArray) -> NDArray:
        return _dense(self.vectors[items])

    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        # Only the rows in use, since the product copies its operand to float64.
        items, positions = np.unique(histories.values, return_inverse=True)
        weights = recency_weights(Ragged(positions, histories.offsets), len(items))
        return unit_length(_dense(weights @ self.vectors[items]))


def _dense(vectors: NDArray | sparse.csr_array) -> NDArray:
    return vectors if isinstance(vectors, np.ndarray) else vectors.toarray()
