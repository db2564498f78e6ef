"""From item statistics, histories and a model's vectors to lists."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.nightly.exposure import Candidates
from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.items import ItemStatistics
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.signals import ItemSignal, SparseSignal, VectorSignal
from thaw_core.nightly.trials import TrialSelector
from thaw_core.ranking.topk import TopK, merge_top_k, top_k_of


@dataclass(frozen=True)
class _Refresh:
    """What is computed once for each state of the statistics."""

    version: int
    bias: NDArray[np.float64]
    is_new: NDArray[np.bool_]
    scales: dict[type[VectorSignal], NDArray[np.float64]]
    """For each class of vector signal, the weighted sum of its signals' factors."""


class NightlyRanker:
    """Ranks the whole catalog exactly, by the statistics as they are at each call.

    Scores are summed in float64 and rounded to float32, which hides the order of summing. Of equal
    scores the earlier item wins, and the catalog is in seeded-hash order.
    """

    def __init__(self, parameters: RankerParameters, items: ItemStatistics) -> None:
        self.parameters, self.items = parameters, items
        self.signals = [signal for signal in parameters.signals if signal.weight]
        self._products = {type(s): s for s in self.signals if isinstance(s, VectorSignal)}
        self._others = [s for s in self.signals if not isinstance(s, ItemSignal | VectorSignal)]
        self._latest: _Refresh | None = None
        self._trials: TrialSelector | None = None

    @property
    def _refresh(self) -> _Refresh:
        items, settings = self.items, self.parameters
        if self._latest is None or self._latest.version != items.version:
            bias = np.where(items.features.is_listable, 0.0, -np.inf)
            scales = {kind: np.zeros(len(bias)) for kind in self._products}
            for signal in self.signals:
                if isinstance(signal, ItemSignal):
                    bias += signal.weight * signal.of_items(items)
                elif isinstance(signal, VectorSignal):
                    scales[type(signal)] += signal.weight * signal.factors(items)
            is_new = (items.days_on_sale <= settings.new_days) & (items.users < settings.new_events)
            self._latest = _Refresh(items.version, bias, is_new, scales)
        return self._latest

    @property
    def bias(self) -> NDArray[np.float64]:
        """The part of each item's score that is the same for every user."""
        return self._refresh.bias

    @property
    def is_new(self) -> NDArray[np.bool_]:
        return self._refresh.is_new

    def lists(self, batch: RequestBatch, k: int) -> TopK:
        """Each request's top k under the exposure policy."""
        policy = self.parameters.policy
        explores = policy.is_exact or policy.level > 0
        return self.candidates(batch, k, policy.is_limited, explores).lists(policy, k)

    def candidates(
        self, batch: RequestBatch, k: int, is_limited: bool, explores: bool
    ) -> Candidates:
        """Enough to make lists of k under a limit on new items, and with trials, if asked for."""
        columns = np.arange(batch.catalog_size, dtype=np.int32)
        if not is_limited and not explores:
            if not self._products and all(isinstance(s, SparseSignal) for s in self._others):
                ranked = top_k_of(*self._shortlist_scores(batch, k), k)
            else:
                ranked = top_k_of(self.scores(batch), columns, k)
            return Candidates(ranked, TopK.empty(len(batch), 0), self.is_new, np.zeros(len(batch)))
        scores, is_new = self.scores(batch), self.is_new
        if is_limited:
            tops = [top_k_of(scores[:, part], columns[part], k) for part in (is_new, ~is_new)]
            ranked = merge_top_k(tops[0], tops[1], 2 * k)
        else:
            ranked = top_k_of(scores, columns, k)
        picks = TopK.empty(len(batch), 0)
        if explores:
            if self._trials is None:
                self._trials = TrialSelector(self.items, self.parameters.new_days, is_new)
            among = is_new if self.parameters.policy.is_exact else None
            picks = self._trials.picks(batch, scores, k, among)
        return Candidates(ranked, picks, is_new, self.draws(batch))

    def draws(self, batch: RequestBatch) -> NDArray[np.float64]:
        """A number in [0, 1) for each request, from a hash of its history."""
        recent = batch.recent
        hashes = self.items.features.draws[recent.values] % 2**32
        return np.bincount(recent.owners, hashes, len(batch)) % 2**32 / 2**32

    def scores(self, batch: RequestBatch) -> NDArray[np.float32]:
        """[requests, catalog], minus infinity for what is seen, not listable or not launched."""
        total = np.tile(self.bias, (len(batch), 1))
        for kind, product in self._products.items():
            _add(total, self._refresh.scales[kind], product.products(batch, self.items))
        for signal in self._others:
            _add(total, signal.weight, signal.values(batch, self.items))
        return self._masked(total, batch, np.arange(batch.catalog_size))

    def _shortlist_scores(self, batch: RequestBatch, k: int) -> tuple[NDArray, NDArray[np.int32]]:
        """The scores of just the items that can be in a top k, where no signal is dense."""
        parts = [(signal.weight, signal.values(batch, self.items)) for signal in self._others]
        launches, bias = self.items.features.launches, self.bias.astype(np.float32)
        sure = bias[launches <= batch.times.min()]
        count = k + int(batch.seen.lengths.max())
        least = np.partition(sure, -count)[-count] if count <= len(sure) else -np.inf
        is_kept = (bias >= least) & (launches <= batch.times.max())
        for _, values in parts:
            is_kept[sparse.csr_array(values).indices] = True
        columns = np.flatnonzero(is_kept).astype(np.int32)
        total = np.tile(self.bias[columns], (len(batch), 1))
        for weight, values in parts:
            _add(total, weight, values[:, columns])
        return self._masked(total, batch, columns), columns

    def _masked(self, total: NDArray, batch: RequestBatch, columns: NDArray) -> NDArray[np.float32]:
        scores, seen = total.astype(np.float32), batch.seen
        launches = self.items.features.launches[columns]
        late = np.flatnonzero(launches > batch.times.min())
        scores[:, late] = np.where(launches[late] > batch.times[:, None], -np.inf, scores[:, late])
        places = np.searchsorted(columns, seen.values)
        is_here = np.append(columns, -1)[places] == seen.values
        scores[seen.owners[is_here], places[is_here]] = -np.inf
        return scores

    def query_vectors(self, batch: RequestBatch) -> NDArray[np.float32]:
        """For a vector index: with `item_vectors`, the part of the score that is a dot product."""
        sides = [signal.query_vectors(batch, self.items) for signal in self._products.values()]
        return np.hstack(sides or [np.ones((len(batch), 1))]).astype(np.float32)

    def item_vectors(self) -> NDArray[np.float32]:
        scales = self._refresh.scales
        sides = [
            scales[kind][:, None] * s.item_vectors(self.items) for kind, s in self._products.items()
        ]
        return np.hstack(sides or [np.zeros((len(self.bias), 1))]).astype(np.float32)


def _add(total: NDArray, weight: float | NDArray, values: NDArray | sparse.csr_array) -> None:
    if isinstance(values, np.ndarray):
        total += np.multiply(values, weight, out=values)
    else:
        rows = np.repeat(np.arange(len(total)), np.diff(values.indptr))
        total[rows, values.indices] += weight * values.data
