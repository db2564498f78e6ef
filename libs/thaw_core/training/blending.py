"""Fit the blend's weights on validation queries, by softmax regression."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp

from thaw_core.data.arrays import to_micros
from thaw_core.data.seen import SeenSoFar
from thaw_core.models.blend import PRIOR, BlendWeights, Signals
from thaw_core.training.validation import Validation

NEGATIVES = 192
"""How many warm negatives, and how many cold ones, are drawn for each block of requests."""
PRIOR_STRENGTH = 2.0
"""The weight of the L2 penalty on the distance from the prior."""
_REQUESTS_PER_BLOCK = 64


def fit_blend(signals: Signals, validation: Validation, seed: int) -> BlendWeights:
    """Find the weights that maximise the penalised likelihood of the true next items."""
    features, is_cold, corrections = _sample_examples(
        signals, validation, np.random.default_rng(seed)
    )
    prior = np.array(list(PRIOR.values())).T  # [group, signal]

    def loss(flat: NDArray) -> tuple[float, NDArray]:
        weights = flat.reshape(prior.shape)
        warm, cold = (features @ weights[group] for group in (0, 1))
        logits = np.where(is_cold, cold, warm) + corrections
        totals = logsumexp(logits, axis=1, keepdims=True)
        errors = np.exp(logits - totals)
        errors[:, 0] -= 1
        gradient = [np.tensordot(errors * (is_cold == group), features, 2) for group in (0, 1)]
        deviation = weights - prior
        value = (totals[:, 0] - logits[:, 0]).sum() + PRIOR_STRENGTH * (deviation**2).sum() / 2
        return value / len(logits), (gradient + PRIOR_STRENGTH * deviation).ravel() / len(logits)

    fitted = minimize(loss, prior.ravel(), jac=True, method="BFGS", options={"gtol": 1e-4})
    warm, cold = fitted.x.reshape(prior.shape).round(3).tolist()
    return dict(zip(PRIOR, zip(warm, cold, strict=True), strict=True))


def _sample_examples(
    signals: Signals, validation: Validation, rng: np.random.Generator
) -> tuple[NDArray, NDArray[np.bool_], NDArray]:
    """Build one softmax example for each query: its true item first, then sampled negatives.

    Returns:
        The signals' values, [queries, candidates, signals]; whether each candidate is cold; and
        the sampling correction of its logit, which is -inf if it could not have been ranked.
    """
    catalog, targets = validation.catalog, validation.targets
    query_vectors = signals.query_vectors(validation.users, validation.histories).values()
    groups = [np.flatnonzero(catalog.is_cold == is_cold) for is_cold in (False, True)]
    groups = [group for group in groups if len(group)]
    sizes = [min(NEGATIVES, len(group)) for group in groups]
    # Importance weights: a negative also represents the undrawn items of its group.
    inverse_rate = np.repeat([len(g) / size for g, size in zip(groups, sizes, strict=True)], sizes)
    times = to_micros(validation.requests["timestamp"])
    seen = SeenSoFar().at(validation.requests)
    blocks = []
    for start in range(0, len(validation), _REQUESTS_PER_BLOCK):
        requests = np.arange(start, min(start + _REQUESTS_PER_BLOCK, len(validation)))
        negatives = np.concatenate(
            [rng.choice(g, size, replace=False) for g, size in zip(groups, sizes, strict=True)]
        )
        is_excluded = np.stack([np.isin(negatives, next(seen)) for _ in requests])
        is_excluded |= catalog.launches[negatives] > times[requests, None]
        block = targets.take(requests)
        rows, positives = requests[block.owners], block.values
        vectors = (signals.item_block(items).values() for items in (positives, negatives))
        values = [
            np.column_stack([(query[rows] * positive).sum(1), query[rows] @ negative.T])
            for query, positive, negative in zip(query_vectors, *vectors, strict=True)
        ]
        items = np.column_stack([positives, np.tile(negatives, (len(positives), 1))])
        is_excluded = is_excluded[block.owners] | (negatives == positives[:, None])
        corrections = np.pad(np.where(is_excluded, -np.inf, np.log(inverse_rate)), ((0, 0), (1, 0)))
        blocks.append((np.stack(values, axis=-1), catalog.is_cold[items], corrections))
    features, is_cold, corrections = map(np.concatenate, zip(*blocks, strict=True))
    return features, is_cold, corrections
