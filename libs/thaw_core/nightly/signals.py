"""The signals whose weighted sum is an item's score. Each is one class.

A stored ranker names its signals and holds their fields, so new defaults do not change it.
"""

from enum import StrEnum
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import sparse

from thaw_core.features.vectors import unit_length
from thaw_core.features.words import unit_rows
from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.items import ItemStatistics
from thaw_core.nightly.products import Columns, SparseQueries, dot, entries


class Reason(StrEnum):
    """Why an item is in a list."""

    BOUGHT_BEFORE = "bought before"
    LIKE = "like"
    TRENDING = "trending"
    POPULAR = "popular"
    NEW = "new"
    PINNED = "pinned"


class Signal(BaseModel, extra="forbid", frozen=True):
    """A number for each request and item. A subclass is known to stored rankers by its name."""

    kinds: ClassVar[dict[str, type["Signal"]]] = {}
    reads_neighbours: ClassVar[bool] = False

    weight: float
    """It stays at zero or above when it is fitted, so that sales count for an item."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Signal.kinds[cls.__name__] = cls

    @property
    def reason(self) -> Reason:
        """What a slot says if this signal lifted its item most."""
        return Reason.LIKE

    def prepare(self, batch: RequestBatch, items: ItemStatistics) -> Any:
        """The part of the work that depends on the requests alone."""
        return batch

    def at(
        self, prepared: Any, items: ItemStatistics, columns: Columns
    ) -> NDArray | sparse.csr_array:
        """[requests, columns], dense or sparse. The caller may overwrite it."""
        raise NotImplementedError

    def links(self, items: ItemStatistics, bought: NDArray, listed: NDArray) -> NDArray:
        """For pairs of a history's item and a listed one, how much the first adds to the signal."""
        return np.zeros(len(bought))


class ItemSignal(Signal, frozen=True):
    """A signal that is the same for every request. It is computed once for each refresh."""

    def of_items(self, items: ItemStatistics) -> NDArray:
        """[catalog]"""
        raise NotImplementedError

    @property
    def reason(self) -> Reason:
        return Reason.NEW


class VectorSignal(Signal, frozen=True):
    """A dot product, times a factor for each item. These signals make up the exported vectors.

    Signals of one class may differ only in their factors, so the ranker multiplies only once.
    """

    def query_vectors(self, batch: RequestBatch, items: ItemStatistics) -> NDArray:
        raise NotImplementedError

    def item_vectors(self, items: ItemStatistics) -> NDArray:
        raise NotImplementedError

    def factors(self, items: ItemStatistics) -> NDArray:
        return np.ones(items.features.size)

    def prepare(self, batch: RequestBatch, items: ItemStatistics) -> NDArray:
        return self.query_vectors(batch, items)

    def at(self, prepared: NDArray, items: ItemStatistics, columns: Columns) -> NDArray:
        """Without the factors."""
        return dot(prepared, self.item_vectors(items), columns)

    def links(self, items: ItemStatistics, bought: NDArray, listed: NDArray) -> NDArray:
        vectors = self.item_vectors(items)
        return np.einsum("ij,ij->i", vectors[bought], vectors[listed])


class SparseSignal(Signal, frozen=True):
    """A signal that is zero for most items, and positive for the rest."""

    def values(self, batch: RequestBatch, items: ItemStatistics) -> sparse.csr_array:
        """[requests, catalog]"""
        raise NotImplementedError

    def prepare(self, batch: RequestBatch, items: ItemStatistics) -> sparse.csr_array:
        return self.values(batch, items)

    def at(
        self, prepared: sparse.csr_array, items: ItemStatistics, columns: Columns
    ) -> NDArray | sparse.csr_array:
        return entries(prepared, columns)


class Sales(ItemSignal, frozen=True):
    """The log of an item's sales, each decayed by its age."""

    half_life: int | None
    """In days: one of `times.SALES_HALF_LIVES`, or None for no decay."""
    scale: float = 1.0

    @property
    def reason(self) -> Reason:
        return Reason.TRENDING if self.half_life and self.half_life <= 60 else Reason.POPULAR

    def of_items(self, items: ItemStatistics) -> NDArray:
        return np.log1p(
            self.scale * (items.sales[self.half_life] if self.half_life else items.users)
        )


class SinceLaunch(ItemSignal, frozen=True):
    """Decays from 1 at an item's launch. It is 0 for an item with no launch date."""

    half_life: float

    def of_items(self, items: ItemStatistics) -> NDArray:
        return np.exp2(-items.days_since(items.features.launches).clip(0) / self.half_life)


class SinceFirstSale(ItemSignal, frozen=True):
    """Decays from 1 at the first sale of an item with no launch date. It is 0 for the others."""

    half_life: float

    def of_items(self, items: ItemStatistics) -> NDArray:
        return (
            np.exp2(-items.days_since(items.first_sales) / self.half_life)
            * ~items.features.is_dated
        )


class LaunchDate(ItemSignal, frozen=True):
    """Minus the days since the launch. An undated item counts as a century old."""

    def of_items(self, items: ItemStatistics) -> NDArray:
        return -items.days_since(items.features.launches).clip(max=36500)


class ModelScore(VectorSignal, frozen=True):
    """The trained model's score."""

    halved_at: float | None = None
    """The number of sales at which it counts half, as behaviour takes over from text."""

    def query_vectors(self, batch: RequestBatch, items: ItemStatistics) -> NDArray:
        assert batch.vectors is not None
        return batch.vectors.astype(np.float64)

    def item_vectors(self, items: ItemStatistics) -> NDArray:
        return items.features.vectors

    def factors(self, items: ItemStatistics) -> NDArray:
        return 1 / (1 + items.users / (self.halved_at or np.inf))


class Buyers(VectorSignal, frozen=True):
    """The cosine of an item's buyer vector with those of the history's items."""

    reads_neighbours = True
    by_recency: bool = False
    """If so, times the share of the item's sales that is recent. That grows with its first ones."""

    def factors(self, items: ItemStatistics) -> NDArray:
        return items.sales[30] / (items.users + 3) if self.by_recency else super().factors(items)

    def query_vectors(self, batch: RequestBatch, items: ItemStatistics) -> NDArray:
        distinct, weights = _compacted(batch.weights)
        return unit_length(weights @ items.buyer_vectors[distinct].astype(np.float64))

    def item_vectors(self, items: ItemStatistics) -> NDArray:
        return items.buyer_vectors


class TitleSimilarity(Signal, frozen=True):
    """The TF-IDF cosine of an item's title with those of the history."""

    def prepare(self, batch: RequestBatch, items: ItemStatistics) -> SparseQueries:
        distinct, weights = _compacted(batch.weights)
        return SparseQueries(unit_rows(weights @ items.features.words[distinct]).tocsr())

    def at(self, prepared: SparseQueries, items: ItemStatistics, columns: Columns) -> NDArray:
        return prepared.dot(items.features.words, columns)

    def links(self, items: ItemStatistics, bought: NDArray, listed: NDArray) -> NDArray:
        words = items.features.words
        return (words[bought] * words[listed]).sum(axis=1)


class Neighbours(SparseSignal, frozen=True):
    """How much an item co-occurs with those of the history, as a cosine, in logs."""

    reads_neighbours = True
    steepness: float = 1.0
    """Of the history's recency weights."""
    normalization: float = 0.5
    """The power of each item's sales by which a pair's weight is divided."""
    scale: float = 300.0

    def values(self, batch: RequestBatch, items: ItemStatistics) -> sparse.csr_array:
        distinct, history = _compacted(
            batch.weights if self.steepness == 1 else batch.recency_weights(self.steepness)
        )
        history.data = history.data / self._divisors(items, distinct)[history.indices]
        found = history @ items.neighbours(distinct)
        found.data = np.log1p(self.scale * found.data / self._divisors(items, found.indices))
        return found

    def links(self, items: ItemStatistics, bought: NDArray, listed: NDArray) -> NDArray:
        distinct, which = np.unique(bought, return_inverse=True)
        return items.neighbours(distinct)[which, listed] / self._divisors(items, bought)

    def _divisors(self, items: ItemStatistics, among: NDArray) -> NDArray:
        return (items.sales[365][among] + 3) ** self.normalization


class OwnPurchases(SparseSignal, frozen=True):
    """The log of how many of the user's orders had the item, over their whole history."""

    is_recent: bool
    """If so, later orders count more."""

    @property
    def reason(self) -> Reason:
        return Reason.BOUGHT_BEFORE

    def values(self, batch: RequestBatch, items: ItemStatistics) -> sparse.csr_array:
        counts = batch.purchases(self.is_recent)
        counts.data = np.log1p(counts.data)
        return counts


def _compacted(weights: sparse.csr_array) -> tuple[NDArray, sparse.csr_array]:
    """The items that some history has, and the weights with a column for just each of those."""
    distinct, which = np.unique(weights.indices, return_inverse=True)
    shape = weights.shape[0], len(distinct)
    return distinct, sparse.csr_array((weights.data, which, weights.indptr), shape)


DEFAULT: list[Signal] = [
    ModelScore(weight=0.1),
    ModelScore(weight=0.25, halved_at=10),
    TitleSimilarity(weight=3),
    Buyers(weight=2),
    Buyers(weight=3, by_recency=True),
    Neighbours(weight=0.55),
    Sales(weight=0.3, half_life=2),
    Sales(weight=0.35, half_life=14, scale=10),
    Sales(weight=0.1, half_life=60),
    Sales(weight=0.15, half_life=None),
    SinceLaunch(weight=0.3, half_life=1),
    SinceLaunch(weight=0.3, half_life=5),
    SinceLaunch(weight=1, half_life=30),
    SinceFirstSale(weight=0.3, half_life=5),
    SinceFirstSale(weight=1, half_life=30),
]
"""The signals of `default`. These weights are the prior, which validation moves."""
REPEATS: list[Signal] = [
    OwnPurchases(weight=1, is_recent=False),
    OwnPurchases(weight=0.4, is_recent=True),
]
"""Added to them where repeats are allowed."""
