"""The `default` model's last step: a backbone's score, added to signals that it cannot see.

Each signal is a dot product, so the blend is one too. Each has a weight for warm items and
another for cold ones, which validation fits (`thaw_core.training.blending`).
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.models.recommender import Recommender
from thaw_core.models.signals import SIGNALS, Signal

Weights = dict[str, tuple[float, float]]
"""For each signal, its weight for warm items and for cold items."""

PRIOR: Weights = {name: signal.prior for name, signal in SIGNALS.items()}


def fit_signals(catalog: Catalog, names: Iterable[str] = SIGNALS) -> list[Signal]:
    return [SIGNALS[name].fit(catalog) for name in names]


class Signals:
    """The two sides of each signal, on one catalog. By default, those of a new model."""

    def __init__(
        self, backbone: Recommender, catalog: Catalog, fitted: list[Signal] | None = None
    ) -> None:
        self.catalog = catalog
        self.sides = {
            each.name: each.on(catalog, backbone) for each in fitted or fit_signals(catalog)
        }

    def of_items(self) -> list[NDArray]:
        return [signal.item_vectors() for signal in self.sides.values()]

    def of_queries(self, users: list[str], histories: Ragged) -> list[NDArray]:
        return [signal.query_vectors(users, histories) for signal in self.sides.values()]


class Blend(Recommender):
    def __init__(self, signals: Signals, weights: Weights) -> None:
        self.signals, self.weights = signals, weights

    def item_vectors(self) -> NDArray:
        group = self.signals.catalog.is_cold.astype(int)
        sides = zip(self.signals.sides, self.signals.of_items(), strict=True)
        return np.hstack(
            [side * np.take(self.weights[name], group)[:, None] for name, side in sides]
        )

    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        return np.hstack(self.signals.of_queries(users, histories))
