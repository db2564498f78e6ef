"""From item statistics, histories and a model's vectors to lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from thaw_core.nightly.exposure import ExposurePolicy
from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.items import ItemStatistics
from thaw_core.nightly.lists import Candidates, Lists
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.products import ALL, Columns
from thaw_core.nightly.rules import CatalogRules
from thaw_core.nightly.scoring import BatchScorer, Term
from thaw_core.nightly.shortlists import Shortlister
from thaw_core.nightly.signals import (
    ItemSignal,
    Reason,
    Signal,
    SparseSignal,
    TitleSimilarity,
    VectorSignal,
)
from thaw_core.nightly.trials import Trials, TrialSelector, fit_scorer
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings import LIST_LENGTH


@dataclass(frozen=True)
class Refresh:
    """What a ranker computes once for each state of the statistics. A release stores it."""

    version: int
    biases: dict[str, NDArray[np.float64]]
    """The part of each item's score that is the same for every user, by its reason."""
    bias: NDArray[np.float64]
    """Their sum, or minus infinity for an item that may not be listed."""
    is_new: NDArray[np.bool_]
    scales: dict[str, NDArray[np.float64]]
    """For each class of vector signal, the weighted sum of its signals' factors."""
    trials: Trials | None
    shortlister: Shortlister | None = None
    """If there is one, only its candidates are ranked."""


class NightlyRanker:
    """Ranks the catalog by the statistics as they are at each call.

    Of equal scores the earlier item wins, and the catalog is in seeded-hash order.

    Args:
        rules: The shop's rules, if it has any.
        families: Each item's family, if the parameters limit those.
        refresh: What an earlier ranker computed from the same arguments.
    """

    def __init__(
        self,
        parameters: RankerParameters,
        items: ItemStatistics,
        rules: CatalogRules | None = None,
        families: NDArray[np.int32] | None = None,
        refresh: Refresh | None = None,
    ) -> None:
        self.parameters, self.items, self.rules, self.families = parameters, items, rules, families
        self.signals = [signal for signal in parameters.signals if signal.weight]
        self._refresh = refresh
        self._selector: TrialSelector | None = None

    @property
    def refresh(self) -> Refresh:
        if self._refresh is None or self._refresh.version != self.items.version:
            self._refresh = self._compute_refresh()
        return self._refresh

    def _compute_refresh(self) -> Refresh:
        items, settings = self.items, self.parameters
        biases, scales = dict[str, NDArray](), dict[str, NDArray]()
        for signal in self.signals:
            if isinstance(signal, ItemSignal):
                key = str(signal.reason)
                biases[key] = biases.get(key, 0.0) + signal.weight * signal.of_items(items)
            elif isinstance(signal, VectorSignal):
                key = type(signal).__name__
                scales[key] = scales.get(key, 0.0) + signal.weight * signal.factors(items)
        is_allowed = items.features.is_listable & (self.rules.is_allowed if self.rules else True)
        bias = sum(biases.values(), np.where(is_allowed, 0.0, -np.inf))
        is_new = (items.days_on_sale <= settings.new_days) & (items.users < settings.new_events)
        trials = None
        if settings.policy.explores:
            self._selector = self._selector or TrialSelector(items, settings.new_days, is_new)
            trials = self._selector.tonight(
                is_allowed, is_new if settings.policy.is_exact else None
            )
        return Refresh(items.version, biases, bias, is_new, scales, trials)

    @property
    def is_new(self) -> NDArray[np.bool_]:
        return self.refresh.is_new

    @property
    def terms(self) -> Sequence[Term]:
        """The signals that depend on the request. Those of one vector class are one term."""
        products: dict[str, Signal] = {
            type(s).__name__: s for s in self.signals if isinstance(s, VectorSignal)
        }
        others = (s for s in self.signals if not isinstance(s, ItemSignal | VectorSignal))
        return [
            *(Term(signal, self.refresh.scales[key]) for key, signal in products.items()),
            *(Term(signal, signal.weight) for signal in others),
        ]

    @property
    def is_sparse(self) -> bool:
        """Whether most items' scores are the same for every request, as in a baseline."""
        return all(isinstance(term.signal, SparseSignal) for term in self.terms)

    def scorer(self, batch: RequestBatch) -> BatchScorer:
        return BatchScorer(self.terms, batch, self.items, self.refresh.bias)

    def lists(self, batch: RequestBatch, k: int, is_exact: bool = False) -> Lists:
        """Each request's list of k. If it `is_exact`, no shortlister is used."""
        settings, shortlister = self.parameters, None if is_exact else self.refresh.shortlister
        lists = self.candidates(batch, k, shortlister).lists(
            settings.policy, settings.per_family, k
        )
        short = np.flatnonzero(lists.items[:, -1] == NO_ITEM)
        if shortlister and len(short):  # the rules left too few of the candidates
            lists.put(short, self.lists(batch.take(short), k, is_exact=True))
        return lists

    def candidates(
        self, batch: RequestBatch, k: int, shortlister: Shortlister | None = None
    ) -> Candidates:
        """Enough to make lists of k. They hold trials if the parameters' policy explores."""
        scorer, trials = self.scorer(batch), self.refresh.trials
        picks = np.empty((len(batch), 0), np.int32)
        if trials:
            # Rules can skip a pick, so a short list must see as many as a long one.
            fit, depth = fit_scorer(batch, self.items), max(k, LIST_LENGTH)
            picks = (
                shortlister.picks(trials, fit, depth) if shortlister else trials.picks(fit, depth)
            ).items
        columns: Columns = ALL
        if shortlister:
            pins = self.rules.pins[0] if self.rules else np.empty(0, np.int32)
            columns = shortlister.columns(
                scorer, np.hstack([picks, np.tile(pins, (len(batch), 1))])
            )
        elif self.is_sparse and self._is_by_score_alone(batch):
            columns = self._contenders(scorer, k)
        phases = self.draws(batch) if trials or self.parameters.policy.is_limited else batch.times
        scores = scorer.scores(columns)
        return Candidates(batch, scores, picks, self.is_new, phases, self.rules, self.families)

    def _is_by_score_alone(self, batch: RequestBatch) -> bool:
        settings, rules = self.parameters, self.rules
        return not (
            settings.policy.explores
            or settings.policy.is_limited
            or settings.per_family
            or (rules and (rules.caps.size or rules.pins.size))
            or any(request.allowed is not None for request in batch.requests)
        )

    def _contenders(self, scorer: BatchScorer, k: int) -> NDArray:
        """The only items that can be in a top k, where no signal is dense."""
        launches, batch = self.items.features.launches, scorer.batch
        bias = scorer.bias.astype(np.float32)
        sure, count = bias[launches <= batch.times.min()], k + int(batch.seen.lengths.max())
        least = np.partition(sure, -count)[-count] if count <= len(sure) else -np.inf
        is_kept = (bias >= least) & (launches <= batch.times.max())
        for _, values in scorer.terms:
            is_kept[values.indices] = True
        return np.flatnonzero(is_kept)

    def of_likeness(self) -> "NightlyRanker":
        """A ranker by the `like` signals alone, or else by titles. It pins and tries nothing."""
        signals = [s for s in self.signals if s.reason == Reason.LIKE] or [
            TitleSimilarity(weight=1)
        ]
        changes = {"signals": signals, "policy": ExposurePolicy()}
        bias = np.where(np.isfinite(self.refresh.bias), 0.0, -np.inf)
        shortlister = self.refresh.shortlister and self.refresh.shortlister.without_bias()
        return NightlyRanker(
            self.parameters.model_copy(update=changes),
            self.items,
            self.rules and replace(self.rules, pins=self.rules.pins[:, :0]),
            self.families,
            replace(self.refresh, biases={}, bias=bias, trials=None, shortlister=shortlister),
        )

    def draws(self, batch: RequestBatch) -> NDArray[np.float64]:
        """A number in [0, 1) for each request, from a hash of its history."""
        recent = batch.recent
        hashes = self.items.features.draws[recent.values] % 2**32
        return np.bincount(recent.owners, hashes, len(batch)) % 2**32 / 2**32

    def query_vectors(self, batch: RequestBatch) -> NDArray[np.float32]:
        """For a vector index: with `item_vectors`, the part of the score that is a dot product."""
        signals = (term.signal for term in self.terms)
        sides = [s.query_vectors(batch, self.items) for s in signals if isinstance(s, VectorSignal)]
        return np.hstack(sides or [np.ones((len(batch), 1))]).astype(np.float32)

    def item_vectors(self, rows: slice = ALL) -> NDArray[np.float32]:
        sides = [
            np.reshape(term.weight_at(rows), (-1, 1)) * term.signal.item_vectors(self.items)[rows]
            for term in self.terms
            if isinstance(term.signal, VectorSignal)
        ]
        return np.hstack(sides or [np.zeros((len(self.is_new[rows]), 1))]).astype(np.float32)
