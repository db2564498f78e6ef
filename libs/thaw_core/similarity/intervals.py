"""95% intervals for a mean over judged tasks. The tasks of one source item stay together."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thaw_core.evaluation.bootstrap import USER_BUCKETS, Bootstrap

MAX_INFLUENCE = 0.25
"""The bootstrap is used if one more source could move the mean by at most this many standard
errors. For hits and misses, that takes 16 to 32 of the rarer kind."""
_DRAWS = 20_000


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


class Intervals:
    """A percentile bootstrap over sources, or Gaffke's bounds where they vary too little for one.

    A bootstrap knows only the outcomes that it has seen, so two hits would give 100% to 100%.
    """

    def __init__(self, sources: NDArray[np.int64], seed: int) -> None:
        self._buckets = np.unique(sources % USER_BUCKETS, return_inverse=True)[1]
        self._counts, self._seed = np.bincount(self._buckets), seed
        self._bootstrap = Bootstrap(len(self._counts), seed)

    def mean(self, credit: NDArray) -> Interval:
        """The mean of each task's credit, which is from 0 to 1."""
        return self._interval(credit, least=0)

    def difference(self, credit: NDArray, baseline: NDArray) -> Interval:
        """The paired difference of two means."""
        return self._interval(credit - baseline, least=-1)

    def _interval(self, values: NDArray, least: int) -> Interval:
        sums = np.bincount(self._buckets, values)
        estimate = self._bootstrap.mean(sums, self._counts)
        if (1 - least) / len(sums) <= MAX_INFLUENCE * estimate.replicates.std():
            return Interval(estimate.value, *estimate.interval)
        return Interval(estimate.value, *self._gaffke_bounds(sums, least))

    def _gaffke_bounds(self, sums: NDArray, least: int) -> tuple[float, float]:
        """A Bayesian bootstrap with one more source, the worst or the best that there could be.

        For hits and misses, this is the Clopper-Pearson interval.
        """
        # Equal buckets share one draw, since a sum of exponential weights is gamma-distributed.
        kinds, repeats = np.unique(np.c_[sums, self._counts], axis=0, return_counts=True)
        rng = np.random.default_rng(self._seed)
        totals, sizes = (rng.gamma(repeats, size=(_DRAWS, len(kinds))) @ kinds).T
        extra = rng.exponential(self._counts.mean(), _DRAWS)
        low = np.quantile((totals + least * extra) / (sizes + extra), 0.025)
        high = np.quantile((totals + extra) / (sizes + extra), 0.975)
        return float(low), float(high)
