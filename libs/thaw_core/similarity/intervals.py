"""95% confidence intervals for a mean over judged tasks, clustered by source item."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thaw_core.evaluation.bootstrap import USER_BUCKETS, Bootstrap

MAX_INFLUENCE = 0.25
"""Use the bootstrap if one more source could move the mean by at most this many standard errors.

For binary outcomes, that takes 16 to 32 of the rarer outcome.
"""
_DRAWS = 20_000


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


class IntervalEstimator:
    """Compute percentile bootstrap intervals, or Gaffke's bounds if the outcomes vary too little.

    A bootstrap resamples only the outcomes that it has seen, so two hits in two tasks would give an
    interval from 100% to 100%. `sources` holds each task's source item.
    """

    def __init__(self, sources: NDArray[np.int64], seed: int) -> None:
        self._buckets = np.unique(sources % USER_BUCKETS, return_inverse=True)[1]
        self._counts, self._seed = np.bincount(self._buckets), seed
        self._bootstrap = Bootstrap(len(self._counts), seed)

    def mean(self, credit: NDArray) -> Interval:
        """Estimate the mean of the tasks' credits, which lie between 0 and 1."""
        return self._interval(credit, minimum=0)

    def difference(self, credit: NDArray, baseline: NDArray) -> Interval:
        """Estimate the paired difference between two means."""
        return self._interval(credit - baseline, minimum=-1)

    def _interval(self, values: NDArray, minimum: int) -> Interval:
        sums = np.bincount(self._buckets, values)
        estimate = self._bootstrap.mean(sums, self._counts)
        if (1 - minimum) / len(sums) <= MAX_INFLUENCE * estimate.replicates.std():
            return Interval(estimate.value, *estimate.interval)
        return Interval(estimate.value, *self._gaffke_bounds(sums, minimum))

    def _gaffke_bounds(self, sums: NDArray, minimum: int) -> tuple[float, float]:
        """Run a Bayesian bootstrap with one extra source, of the worst or the best outcome.

        For binary outcomes, this is the Clopper-Pearson interval.
        """
        # Equal buckets share one draw, since a sum of exponential weights is gamma-distributed.
        distinct, repeats = np.unique(np.c_[sums, self._counts], axis=0, return_counts=True)
        rng = np.random.default_rng(self._seed)
        totals, sizes = (rng.gamma(repeats, size=(_DRAWS, len(distinct))) @ distinct).T
        extra = rng.exponential(self._counts.mean(), _DRAWS)
        low = np.quantile((totals + minimum * extra) / (sizes + extra), 0.025)
        high = np.quantile((totals + extra) / (sizes + extra), 0.975)
        return float(low), float(high)
