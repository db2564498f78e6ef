"""The ranking signals that `default` blends. Each is a dot product of item and query vectors.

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
from thaw_core.features.words import Tfidf, shared_words, sketch
from thaw_core.models.recommender import Recommender, SimilarToHistory, recency_weights


class FrozenSignal(BaseModel, extra="forbid"):
    """One ranking signal. To add one, write a subclass and list it in `SIGNALS`."""

    name: ClassVar[str]
    """Its key in stored models."""
    prior: ClassVar[tuple[float, float]] = (0.0, 0.0)
    """The prior of its weights for warm and for cold items, used as is without validation."""

    @classmethod
    def fit(cls, catalog: Catalog) -> Self:
        """Compute the signal's fields from the training catalog."""
        return cls()

    def encoder(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        """The signal as item and query vectors, for the training catalog or a later one."""
        raise NotImplementedError


@dataclass(frozen=True)
class ScalarProduct(Recommender):
    """Scores by the product of one number for the item and one for the history."""

    item_values: NDArray
    history_values: Callable[[Ragged], NDArray] = lambda histories: np.ones(len(histories))

    def item_vectors(self) -> NDArray:
        return self.item_values[:, None]

    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        return self.history_values(histories)[:, None]


def _history_mean(values: NDArray) -> Callable[[Ragged], NDArray]:
    """A function that gives each history's recency-weighted mean of these item values."""
    return lambda histories: recency_weights(histories, len(values)) @ values


class BackboneScore(FrozenSignal):
    """The backbone's own score."""

    name, prior = "backbone", (0.5, 0.5)

    def encoder(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return backbone


class TitleWords(FrozenSignal):
    """The TF-IDF cosine of an item's title with those of the history."""

    name, prior = "title words", (4.0, 4.0)
    width: int = 768
    """The size of the vectors into which the words are hashed."""
    titles: int
    """How many items of the training catalog had a title."""
    frequencies: dict[str, int]
    """The document frequency of each word that two titles or more had."""

    @classmethod
    def fit(cls, catalog: Catalog) -> Self:
        fitted = Tfidf.fit(catalog.titles)
        return cls(titles=fitted.documents, frequencies=fitted.frequencies)

    def encoder(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        """A word that two titles share only since the fit gets the IDF of the rarest words."""
        frequencies = {word: self.frequencies.get(word, 2) for word in shared_words(catalog.titles)}
        tfidf = Tfidf(self.titles, frequencies)
        weights = tfidf.transform(catalog.titles)
        return SimilarToHistory(sketch(weights, tfidf.vocabulary, self.width))


class Popularity(FrozenSignal):
    """The smoothed logarithm of the number of users who have an event on the item."""

    name = "popularity"
    smoothing: float = 0.3

    def counts(self, catalog: Catalog) -> NDArray:
        return users_of(catalog.rows)

    def encoder(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return ScalarProduct(np.log1p(self.counts(catalog) / self.smoothing))


class RecentPopularity(Popularity):
    """Popularity in which recent events count most."""

    name, prior = "recent popularity", (0.5, 0.0)

    def counts(self, catalog: Catalog) -> NDArray:
        return catalog.column("recent_events")


class Newness(FrozenSignal):
    """One for a new item, halving with every `half_life` of the catalog's `age`."""

    name = "newness"
    half_life: float = 0.5

    def newness(self, catalog: Catalog) -> NDArray:
        return 0.5 ** (catalog.column("age") / self.half_life)

    def encoder(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return ScalarProduct(self.newness(catalog))


class TasteForNewness(Newness):
    """The item's newness, times the mean newness of the history's items."""

    name = "taste for newness"

    def encoder(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        newness = self.newness(catalog)
        return ScalarProduct(newness, _history_mean(newness))


class ColdShareOfHistory(FrozenSignal):
    """The share of cold items in the history. It moves all cold items against all warm ones."""

    name = "cold share of history"

    def encoder(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return ScalarProduct(np.ones(len(catalog)), _history_mean(catalog.is_cold.astype(float)))


class HistoryLength(FrozenSignal):
    """The history's log length. It moves all cold items against all warm ones."""

    name = "history length"

    def encoder(self, catalog: Catalog, backbone: Recommender) -> Recommender:
        return ScalarProduct(np.ones(len(catalog)), lambda histories: np.log(histories.lengths))


SIGNALS: dict[str, type[FrozenSignal]] = {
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
"""The signals of a new model, by name. A stored model uses only those that it names."""
