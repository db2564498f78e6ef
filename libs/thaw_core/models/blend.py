"""The last step of the `default` model: a weighted sum of the backbone's score and other signals.

Each signal is a dot product, so the blend is one too. Each has a weight for warm items and
another for cold ones, which `thaw_core.training.blending` fits on validation queries.
"""

import json
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.models.recommender import ModelState, Recommender
from thaw_core.models.signals import SIGNALS, FrozenSignal

BlendWeights = dict[str, tuple[float, float]]
"""For each signal, its weight for warm items and for cold items."""

PRIOR: BlendWeights = {name: signal.prior for name, signal in SIGNALS.items()}


def fit_signals(catalog: Catalog, names: Iterable[str] = SIGNALS) -> list[FrozenSignal]:
    """Fit the named signals, by default all, on a training catalog."""
    return [SIGNALS[name].fit(catalog) for name in names]


def signals_from_state(state: ModelState) -> list[FrozenSignal]:
    """The fitted signals that `Blend.state` holds."""
    stored = json.loads(state.documents["signals"])
    return [SIGNALS[name](**fields) for name, fields in stored.items()]


class Signals:
    """Encodes one catalog's items, and queries, by each signal.

    Without `fitted`, all signals are fitted on this catalog.
    """

    def __init__(
        self, backbone: Recommender, catalog: Catalog, fitted: list[FrozenSignal] | None = None
    ) -> None:
        self.backbone, self.catalog = backbone, catalog
        self.fitted = fitted or fit_signals(catalog)

    @cached_property
    def encoders(self) -> dict[str, Recommender]:
        return {each.name: each.encoder(self.catalog, self.backbone) for each in self.fitted}

    def item_block(self, items: NDArray) -> dict[str, NDArray]:
        return {name: each.item_block(items) for name, each in self.encoders.items()}

    def query_vectors(self, users: list[str], histories: Ragged) -> dict[str, NDArray]:
        return {name: each.query_vectors(users, histories) for name, each in self.encoders.items()}


class Blend(Recommender):
    """Concatenates the signals' vectors, with the weights multiplied into the items'."""

    def __init__(self, signals: Signals, weights: BlendWeights) -> None:
        self.signals, self.weights = signals, weights

    def state(self) -> ModelState:
        """The backbone's state and the signals' fields. The weights are hyperparameters."""
        state = self.signals.backbone.state()
        fields = {signal.name: signal.model_dump() for signal in self.signals.fitted}
        return ModelState(state.arrays, state.documents | {"signals": json.dumps(fields)})

    def item_vectors(self) -> NDArray:
        return self.item_block(np.arange(len(self.signals.catalog)))

    def item_block(self, items: NDArray) -> NDArray:
        group = self.signals.catalog.is_cold[items].astype(int)
        by_signal = self.signals.item_block(items).items()
        weighted = [
            block * np.take(self.weights[name], group)[:, None] for name, block in by_signal
        ]
        return np.hstack(weighted, dtype=np.float32)

    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        return np.hstack([*self.signals.query_vectors(users, histories).values()])
