"""The signals that `default` blends. Each is the dot product of an item's side and a query's.

A signal's fields are stored with the model, so that new defaults do not change an old model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from thaw_core.data.arrays import users_of
from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.features.words import sketch, smooth_idf, texts_having, word_counts
from thaw_core.models.recommender import Recommender, SimilarToHistory, recency_weights


class Signal(BaseModel, extra="forbid"):
    name: ClassVar[str]
    prior: ClassVar[tuple[float, float]] = (0.0, 0.0)
    """Its warm and cold weights, where validation has too few queries to move them."""

    @classmethod
    def fit(cls, catalog: Catalog) -> Self:
        return cls()

    def on(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        """The signal's two sides, for the catalog that it was fitted on or for a later one."""
        raise NotImplementedError


@dataclass(frozen=True)
class Product(Recommender):
    """A number for each item, times a number for each history."""

    of_items: NDArray
    of_histories: Callable[[Ragged], NDArray] = lambda histories: np.ones(len(histories))

    def item_vectors(self) -> NDArray:
        return self.of_items[:, None]

    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        return self.of_histories(histories)[:, None]


def _history_mean(values: NDArray) -> Callable[[Ragged], NDArray]:
    return lambda histories: recency_weights(histories, len(values)) @ values


class BackboneScore(Signal):
    name, prior = "backbone", (0.5, 0.5)

    def on(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return backbone


class TitleWords(Signal):
    """The TF-IDF cosine of an item's title with those of the history."""

    name, prior = "title words", (4.0, 4.0)
    width: int = 768
    titles: int
    frequencies: dict[str, int]
    """The vocabulary, with how many of the titles had each word."""

    @classmethod
    def fit(cls, catalog: Catalog) -> Self:
        counts, vocabulary = word_counts(catalog.titles, least_texts=2)
        frequencies = dict(zip(vocabulary, texts_having(counts).tolist(), strict=True))
        return cls(titles=sum(map(bool, catalog.titles)), frequencies=frequencies)

    def on(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        """A word that titles have come to share since the fit counts as one of the rarest."""
        weights, vocabulary = word_counts(catalog.titles, least_texts=2)
        idf = smooth_idf(self.titles, np.array([self.frequencies.get(w, 2) for w in vocabulary]))
        weights.data = (1 + np.log(weights.data)) * idf[weights.indices]
        return SimilarToHistory(sketch(weights, vocabulary, self.width))


class Popularity(Signal):
    name = "popularity"
    smoothing: float = 0.3

    def counts(self, catalog: Catalog) -> NDArray:
        return users_of(catalog.rows)

    def on(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return Product(np.log1p(self.counts(catalog) / self.smoothing))


class RecentPopularity(Popularity):
    name, prior = "recent popularity", (0.5, 0.0)

    def counts(self, catalog: Catalog) -> NDArray:
        return catalog.column("recent_events")


class Newness(Signal):
    name = "newness"
    half_life: float = 0.5

    def newness(self, catalog: Catalog) -> NDArray:
        return 0.5 ** (catalog.column("age") / self.half_life)

    def on(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return Product(self.newness(catalog))


class TasteForNewness(Newness):
    name = "taste for newness"

    def on(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        newness = self.newness(catalog)
        return Product(newness, _history_mean(newness))


class ColdShareOfHistory(Signal):
    name = "cold share of history"

    def on(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return Product(np.ones(len(catalog)), _history_mean(catalog.is_cold.astype(float)))


class HistoryLength(Signal):
    name = "history length"

    def on(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return Product(np.ones(len(catalog)), lambda histories: np.log(histories.lengths))


SIGNALS: dict[str, type[Signal]] = {
    signal.name: signal
    for signal in (
        BackboneScore,
        TitleWords,
        RecentPopularity,
        Popularity,
        Newness,
        TasteForNewness,
        ColdShareOfHistory,
        HistoryLength,
    )
}
"""Those of a new model. A stored model names its own."""
