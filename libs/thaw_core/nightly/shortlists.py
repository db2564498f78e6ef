"""Each request's candidates in a catalog that is too large to score whole."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.nightly.index import ClusterIndex
from thaw_core.nightly.scoring import BatchScorer
from thaw_core.nightly.signals import SparseSignal
from thaw_core.nightly.trials import Trials
from thaw_core.ranking.topk import NO_ITEM, TopK

BESTSELLERS, OF_BESTSELLERS = 2048, 128
"""The items with the highest bias are scored for everyone, and so many of them are candidates."""


@dataclass(frozen=True)
class Shortlister:
    """Candidates are bestsellers, the sparse signals' best items, and those of an index."""

    bestsellers: NDArray[np.int32]
    index: ClusterIndex
    trial_index: ClusterIndex | None
    size: int = 256
    """How many candidates each index gives."""

    @classmethod
    def build(cls, sample: BatchScorer, trials: tuple[Trials, BatchScorer] | None) -> Self:
        """Index the catalog for requests like those of `sample`, and so the items to try."""
        bias = sample.bias.copy()
        best = np.sort(np.argsort(-bias, kind="stable")[:BESTSELLERS]).astype(np.int32)
        bias[best] = -np.inf
        of_trials = trials and ClusterIndex.build(trials[1], trials[0].offsets)
        return cls(best, ClusterIndex.build(sample, bias), of_trials)

    def without_bias(self) -> Self:
        return replace(self, index=replace(self.index, bias=np.zeros_like(self.index.bias)))

    def picks(self, trials: Trials, fit: BatchScorer, k: int) -> TopK:
        if not self.trial_index:
            return TopK.empty(len(fit.batch), k)
        return trials.picks(fit, k, _padded(self.trial_index.search(fit, self.size)))

    def columns(self, scorer: BatchScorer, also: NDArray) -> NDArray[np.int32]:
        """[requests, C]. `also` has more items for each request, such as its trials."""
        popular = scorer.scores(self.bestsellers).top(OF_BESTSELLERS).items
        found = [popular, also, self.index.search(scorer, self.size)]
        for term, prepared in scorer.terms:
            if isinstance(term.signal, SparseSignal):
                found.append(self._strongest(prepared * term.weight, scorer))
        return _padded([np.concatenate(parts) for parts in zip(*found, strict=True)])

    def _strongest(self, values: sparse.csr_array, scorer: BatchScorer) -> list[NDArray]:
        """Each request's best items by a sparse signal and the bias."""
        totals, found = (values.data + scorer.bias[values.indices]).astype(np.float32), []
        for row, request in enumerate(scorer.batch.requests):
            mine = slice(values.indptr[row], values.indptr[row + 1])
            items, scores = values.indices[mine], totals[mine]
            if request.allowed is not None:
                items, scores = (each[request.allowed[items]] for each in (items, scores))
            if len(items) > self.size:
                items = items[scores >= np.partition(scores, -self.size)[-self.size]]
            found.append(items)
        return found


def _padded(rows: list[NDArray]) -> NDArray[np.int32]:
    """Sort each row. Item 0 fills the gaps, and is in every row, so that no batch differs."""
    padded = np.zeros((len(rows), max(map(len, rows)) + 1), np.int32)
    for row, items in zip(padded, rows, strict=True):
        row[: len(items)] = items
    padded[padded == NO_ITEM] = 0
    padded.sort(axis=1)
    return padded
