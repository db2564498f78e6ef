"""The `default` model's last step: a backbone's score, added to signals that it cannot see.

Each signal is a dot product, so the blend is one too. Each has a weight for warm items and
another for cold ones, which validation fits (`thaw_core.training.blending`).
"""

import numpy as np
from numpy.typing import NDArray

from thaw_core.models.catalog import Catalog
from thaw_core.models.recommender import Recommender, SimilarToHistory, recency_weights
from thaw_core.models.words import tfidf_sketch
from thaw_core.ragged import Ragged

Weights = dict[str, tuple[float, float]]
"""For each signal, its weight for warm items and for cold items."""

PRIOR: Weights = {
    "backbone": (0.5, 0.5),
    "title words": (4.0, 4.0),
    "recent popularity": (0.5, 0.0),
    "popularity": (0.0, 0.0),
    "newness": (0.0, 0.0),
    "taste for newness": (0.0, 0.0),
    "cold share of history": (0.0, 0.0),
    "history length": (0.0, 0.0),
}
"""Where the weights stay when validation has too few queries to move them."""

_NEWNESS_HALF_LIFE = 0.5
_UNSEEN_EVENTS = 0.3


class Signals:
    """The two sides of each signal, in the order of PRIOR."""

    def __init__(self, backbone: Recommender, catalog: Catalog) -> None:
        self.backbone, self.catalog = backbone, catalog
        titles = [title or "" for title in catalog.rows["title"].to_pylist()]
        self.words = SimilarToHistory(tfidf_sketch(titles))
        self.newness = 0.5 ** (catalog.column("age")[:, None] / _NEWNESS_HALF_LIFE)

    def of_items(self) -> list[NDArray]:
        one = np.ones((len(self.catalog), 1))
        return [
            self.backbone.item_vectors(),
            self.words.item_vectors(),
            np.log1p(self.catalog.column("recent_events")[:, None] / _UNSEEN_EVENTS),
            np.log1p(self.catalog.column("events")[:, None] / _UNSEEN_EVENTS),
            self.newness,
            self.newness,
            one,
            one,
        ]

    def of_queries(self, users: list[str], histories: Ragged) -> list[NDArray]:
        one, recent = np.ones((len(histories), 1)), recency_weights(histories, len(self.catalog))
        return [
            self.backbone.query_vectors(users, histories),
            self.words.query_vectors(users, histories),
            one,
            one,
            one,
            recent @ self.newness,
            recent @ self.catalog.is_cold[:, None].astype(float),
            np.log(histories.lengths[:, None]),
        ]


class Blend(Recommender):
    def __init__(self, signals: Signals, weights: Weights) -> None:
        self.signals, self.weights = signals, weights

    def item_vectors(self) -> NDArray:
        group = self.signals.catalog.is_cold.astype(int)
        sides = zip(PRIOR, self.signals.of_items(), strict=True)
        return np.hstack(
            [side * np.take(self.weights[name], group)[:, None] for name, side in sides]
        )

    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        return np.hstack(self.signals.of_queries(users, histories))
