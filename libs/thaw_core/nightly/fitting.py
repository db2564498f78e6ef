"""Fit a nightly ranker on the replayed validation split: its weights, and its exposure curve."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from thaw_core.data.hashing import rehash
from thaw_core.data.ragged import Ragged
from thaw_core.evaluation.metrics import discounts, ranks_in
from thaw_core.nightly.exposure import POLICIES, PolicyRecall
from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.items import ItemFeatures, ItemStatistics
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.replay import ReplayLog
from thaw_core.nightly.signals import Signal
from thaw_core.settings import LIST_LENGTH

SAMPLED_ITEMS, MAX_TARGETS = 256, 40
"""For each request: how many items stand for the catalog, and how many may be its targets."""
PRIOR_STRENGTH = 2.0


@dataclass(frozen=True)
class ValidationSet:
    """A sample of a validation split's requests, which can be replayed many times."""

    replay: ReplayLog
    wanted: NDArray[np.bool_]
    features: ItemFeatures
    vectors: NDArray | None

    def batches(self, items: ItemStatistics) -> Iterator[tuple[RequestBatch, Ragged]]:
        """Each batch of requests, with their targets."""
        targets = Ragged.from_arrow(self.replay.requests["targets"])
        for rows, batch in self.replay.batches(items, self.vectors, self.wanted):
            yield batch, targets.take(rows)


def choose_variant(variants: list[RankerParameters], validation: ValidationSet) -> RankerParameters:
    """The variant with the best NDCG. Of equals, the first."""
    items, gains = ItemStatistics(validation.features), np.zeros(len(variants))
    rankers = [NightlyRanker(variant, items) for variant in variants]
    for batch, targets in validation.batches(items) if len(variants) > 1 else ():
        for n, ranker in enumerate(rankers):
            gains[n] += discounts(ranks_in(ranker.lists(batch, LIST_LENGTH).items, targets)).sum()
    return variants[int(gains.argmax())]


def fit_weights(prior: RankerParameters, validation: ValidationSet) -> RankerParameters:
    """The weights under which the real next items are likeliest, by softmax regression."""
    items = ItemStatistics(validation.features)
    ranker = NightlyRanker(prior, items)
    examples = [_examples(ranker, batch, targets) for batch, targets in validation.batches(items)]
    if not examples:
        return prior
    values, stands_for, labels = (
        np.concatenate(part, axis=-2) for part in zip(*examples, strict=True)
    )
    start = np.array([signal.weight for signal in prior.signals])
    weights = _softmax_regression(values, stands_for, labels, start)
    signals = [
        signal.model_copy(update={"weight": round(weight, 3)})
        for signal, weight in zip(prior.signals, weights.tolist(), strict=True)
    ]
    return prior.model_copy(update={"signals": signals})


def _examples(ranker: NightlyRanker, batch: RequestBatch, targets: Ragged) -> tuple[NDArray, ...]:
    """Sample items for each request, the likelier ones more often (priority sampling).

    Returns:
        The signals' values, [signals, requests, samples]. How many items each sample stands for,
        and how many queries it is the target of, each [requests, samples].
    """
    scores, size = ranker.scores(batch), min(SAMPLED_ITEMS, batch.catalog_size)
    is_allowed = np.isfinite(scores)
    chances = np.exp(0.7 * (scores - scores.max(axis=1, keepdims=True, initial=-1e30)))
    chances = (chances + 0.3 * chances.mean(axis=1, keepdims=True)) * is_allowed
    keys = (ranker.draws(batch) * 2**32).astype(np.int64) ^ batch.times
    noise = (rehash(keys[:, None] ^ ranker.items.features.draws) + 1.0) / 2**63
    priorities = chances / noise
    targets = targets.where(is_allowed[targets.owners, targets.values])
    kept = targets.where(targets.positions < MAX_TARGETS)
    priorities[kept.owners, kept.values] = np.inf
    padded = np.pad(priorities, ((0, 0), (0, 1)), constant_values=-1)
    order = np.argpartition(-padded, size, axis=1)
    rows, columns = np.arange(len(batch))[:, None], order[:, :size]
    threshold = padded[rows, order[:, size, None]]
    is_target = np.isinf(priorities[rows, columns])
    stands_for = np.where(is_target, 1, np.maximum(1, threshold / (chances[rows, columns] + 1e-30)))
    labels = is_target * (targets.lengths / kept.lengths.clip(1))[:, None]
    values = [_cells(signal, batch, ranker.items, columns) for signal in ranker.parameters.signals]
    parts = np.stack(values), stands_for * is_allowed[rows, columns], labels
    return tuple(part.astype(np.float32) for part in parts)


def _cells(signal: Signal, batch: RequestBatch, items: ItemStatistics, columns: NDArray) -> NDArray:
    values = signal.values(batch, items)
    dense = values if isinstance(values, np.ndarray) else values.toarray()
    return np.take_along_axis(dense, columns, axis=1)


def _softmax_regression(
    values: NDArray, stands_for: NDArray, labels: NDArray, prior: NDArray
) -> NDArray:
    """Minimize the cross-entropy plus a pull towards the prior, with no weight below zero."""
    queries, flat = labels.sum(axis=1, keepdims=True), values.reshape(len(values), -1)
    corrections, total = np.log(stands_for + np.float32(1e-30)), max(1.0, float(queries.sum()))
    observed = (flat @ labels.ravel()).astype(np.float64)

    def loss(weights: NDArray) -> tuple[float, NDArray]:
        logits = (weights.astype(np.float32) @ flat).reshape(labels.shape) + corrections
        largest = logits.max(axis=1, keepdims=True)
        shares = np.exp(np.maximum(logits - largest, -60))
        sums, drift = shares.sum(axis=1, keepdims=True), weights - prior
        value = (queries * (np.log(sums) + largest)).sum(dtype=np.float64) - weights @ observed
        gradient = flat @ (shares * (queries / sums)).ravel() - observed + PRIOR_STRENGTH * drift
        return (value + PRIOR_STRENGTH * drift @ drift / 2) / total, gradient / total

    options = {"gtol": 2e-4, "ftol": 0, "maxiter": 200, "maxcor": 30}
    bounds = [(0, None)] * len(prior)
    return minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x


def best_recall(baselines: list[RankerParameters], validation: ValidationSet) -> list[float]:
    """At each list length from 1, the recall of the best of these rankers."""
    items = ItemStatistics(validation.features)
    rankers, found = (
        [NightlyRanker(each, items) for each in baselines],
        np.zeros((len(baselines), LIST_LENGTH + 1)),
    )
    for batch, targets in validation.batches(items):
        for counts, ranker in zip(found, rankers, strict=True):
            counts += _rank_counts(ranks_in(ranker.lists(batch, LIST_LENGTH).items, targets))
    return _recalls(found).max(axis=0).tolist()


def _rank_counts(ranks: NDArray) -> NDArray:
    """How many queries have each rank, where 0 is a miss."""
    return np.bincount(ranks, minlength=LIST_LENGTH + 1)


def _recalls(counts: NDArray) -> NDArray:
    return (counts[..., 1:].cumsum(axis=-1) / counts.sum(axis=-1, keepdims=True).clip(1)).round(6)


def exposure_curve(parameters: RankerParameters, validation: ValidationSet) -> list[PolicyRecall]:
    """The recall under each of POLICIES, at every list length. Empty if there is no query."""
    items = ItemStatistics(validation.features)
    ranker = NightlyRanker(parameters, items)
    found = np.zeros((len(POLICIES), 2, LIST_LENGTH + 1))
    for batch, targets in validation.batches(items):
        candidates = ranker.candidates(batch, LIST_LENGTH, is_limited=True, explores=True)
        is_known = ~candidates.is_new[targets.values]
        for counts, policy in zip(found, POLICIES, strict=True):
            ranks = ranks_in(candidates.lists(policy, LIST_LENGTH).items, targets)
            counts += [_rank_counts(ranks), _rank_counts(ranks[is_known])]
    return [
        PolicyRecall(policy=policy, recall=recall, known_recall=known)
        for policy, (recall, known) in zip(POLICIES, _recalls(found).tolist(), strict=True)
        if found.any()
    ]
