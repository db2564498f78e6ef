"""95% intervals for a mean over queries, by resampling users."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

USER_BUCKETS = 8192
"""Users are hashed into this many buckets, and buckets are resampled. A user's queries stay
together, as the protocol asks, and the driver's work does not grow with the log."""
REPLICATES = 1000


@dataclass(frozen=True)
class Estimate:
    value: float
    replicates: NDArray[np.float64]

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.quantile(self.replicates, [0.025, 0.975])
        return float(low), float(high)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """A paired difference, for estimates of one Bootstrap over the same queries."""
        return Estimate(self.value - other.value, self.replicates - other.replicates)


class Bootstrap:
    """One set of resamples of the user buckets. All runs share it, which pairs them."""

    def __init__(self, buckets: int, seed: int) -> None:
        chances = np.full(buckets, 1 / buckets)
        draws = np.random.default_rng(seed).multinomial(buckets, chances, REPLICATES)
        self.weights = draws.astype(np.float64)

    def mean(self, sums: NDArray, counts: NDArray) -> Estimate:
        """The mean over queries, from each bucket's sum and its number of queries."""
        return self.means(sums[None], counts)[0]

    def means(self, sums: NDArray, counts: NDArray) -> list[Estimate]:
        """The same for each row of [measures, buckets] sums, in one pass over the resamples."""
        resampled = np.vstack([sums, counts]) @ self.weights.T
        *totals, sizes = resampled[:, resampled[-1] > 0]
        return [
            Estimate(float(row.sum() / counts.sum()), total / sizes)
            for row, total in zip(sums, totals, strict=True)
        ]
