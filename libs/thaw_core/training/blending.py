"""Fit the blend's weights on validation queries, by softmax regression."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp

from thaw_core.data.arrays import to_micros
from thaw_core.data.seen import SeenSoFar
from thaw_core.models.blend import PRIOR, Signals, Weights
from thaw_core.training.validation import Validation

NEGATIVES = 192
"""Of warm items and of cold ones, drawn afresh for each block of queries."""
PRIOR_STRENGTH = 2.0
_BLOCK = 64


def fit_blend(signals: Signals, validation: Validation, seed: int) -> Weights:
    """The weights under which the real next items are likeliest."""
    features, is_cold, corrections = _examples(signals, validation, np.random.default_rng(seed))
    prior = np.array(list(PRIOR.values())).T  # [group, signal]

    def loss(flat: NDArray) -> tuple[float, NDArray]:
        weights = flat.reshape(prior.shape)
        warm, cold = (features @ weights[group] for group in (0, 1))
        logits = np.where(is_cold, cold, warm) + corrections
        totals = logsumexp(logits, axis=1, keepdims=True)
        errors = np.exp(logits - totals)
        errors[:, 0] -= 1
        slope = [np.tensordot(errors * (is_cold == group), features, 2) for group in (0, 1)]
        drift = weights - prior
        value = (totals[:, 0] - logits[:, 0]).sum() + PRIOR_STRENGTH * (drift**2).sum() / 2
        return value / len(logits), (slope + PRIOR_STRENGTH * drift).ravel() / len(logits)

    fitted = minimize(loss, prior.ravel(), jac=True, method="BFGS", options={"gtol": 1e-4})
    warm, cold = fitted.x.reshape(prior.shape).round(3).tolist()
    return dict(zip(PRIOR, zip(warm, cold, strict=True), strict=True))


def _examples(
    signals: Signals, validation: Validation, rng: np.random.Generator
) -> tuple[NDArray, NDArray[np.bool_], NDArray]:
    """For each query its item, then sampled others: their [signals], group and logit correction."""
    catalog, targets = validation.catalog, validation.targets
    of_items, of_queries = (
        signals.of_items(),
        signals.of_queries(validation.users, validation.histories),
    )
    groups = [np.flatnonzero(catalog.is_cold == is_cold) for is_cold in (False, True)]
    groups = [group for group in groups if len(group)]
    sizes = [min(NEGATIVES, len(group)) for group in groups]
    # A sampled item stands for all those of its group that were not drawn.
    stands_for = np.repeat([len(g) / size for g, size in zip(groups, sizes, strict=True)], sizes)
    times = to_micros(validation.moments["timestamp"])
    seen = SeenSoFar().at(validation.moments)
    blocks = []
    for start in range(0, len(validation), _BLOCK):
        moments = np.arange(start, min(start + _BLOCK, len(validation)))
        others = np.concatenate(
            [rng.choice(g, size, replace=False) for g, size in zip(groups, sizes, strict=True)]
        )
        barred = np.stack([np.isin(others, next(seen)) for _ in moments])
        barred |= catalog.launches[others] > times[moments, None]
        block = targets.take(moments)
        rows, wanted = moments[block.owners], block.values
        values = [
            np.column_stack([(query[rows] * item[wanted]).sum(1), query[rows] @ item[others].T])
            for query, item in zip(of_queries, of_items, strict=True)
        ]
        items = np.column_stack([wanted, np.tile(others, (len(wanted), 1))])
        barred = barred[block.owners] | (others == wanted[:, None])
        corrections = np.pad(np.where(barred, -np.inf, np.log(stands_for)), ((0, 0), (1, 0)))
        blocks.append((np.stack(values, axis=-1), catalog.is_cold[items], corrections))
    features, is_cold, corrections = map(np.concatenate, zip(*blocks, strict=True))
    return features, is_cold, corrections
