"""Summaries of a log's times that add up over its shards, so that no event reaches a driver."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from thaw_core.timelines.events import NEVER, opens_run

BUCKETS = 2**14
MOST_DOUBTED = 10_000


@dataclass(frozen=True)
class TimeSummary:
    """How many times there are, the first, and the latest before and after the present."""

    count: int
    first: int
    future: int
    """How many are in the future, and so come from a wrong clock."""
    latest_past: NDArray[np.int64]
    latest: NDArray[np.int64]

    @classmethod
    def of(cls, times: NDArray[np.int64], now: int = NEVER) -> Self:
        past, first = times[times <= now], int(times.min(initial=NEVER))
        return cls(len(times), first, len(times) - len(past), _latest(past), _latest(times))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.count + other.count,
            min(self.first, other.first),
            self.future + other.future,
            _latest(np.append(self.latest_past, other.latest_past)),
            _latest(np.append(self.latest, other.latest)),
        )

    @property
    def last(self) -> int:
        return int(self.latest[0]) if self.count else 0

    @property
    def doubted(self) -> list[int]:
        """The last 0.1% of the times that have come, latest first. Any but the last may be wrong.

        If most times are in the future, then it is the log that is set there.
        """
        count = min(max(2, self.count // 1000), self.count // 10, MOST_DOUBTED)
        times = self.latest if 2 * self.future > self.count else self.latest_past
        return times[: count + 1].tolist()


def _latest(times: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.sort(times)[: -MOST_DOUBTED - 2 : -1].copy()


@dataclass(frozen=True)
class TimeHistogram:
    """For each of BUCKETS equal spans: how many values it has, and the least and greatest."""

    counts: NDArray[np.int64]
    lows: NDArray[np.int64]
    highs: NDArray[np.int64]

    @classmethod
    def of(cls, values: NDArray[np.int64], first: int, last: int) -> Self:
        values = np.sort(values[(values >= first) & (values <= last)])
        buckets = (values - first) // ((last - first) // BUCKETS + 1)
        opens = opens_run(buckets)
        lows, highs = np.full(BUCKETS, last), np.full(BUCKETS, first)
        lows[buckets[opens]], highs[buckets[opens]] = values[opens], values[np.roll(opens, -1)]
        return cls(np.bincount(buckets, minlength=BUCKETS), lows, highs)

    def __add__(self, other: Self) -> Self:
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        return type(self)(self.counts + other.counts, lows, highs)


def value_at(
    index: int, first: int, last: int, histogram: Callable[[int, int], TimeHistogram]
) -> int:
    """The value at this index in sorted order. Histograms narrow the span that holds it."""
    while first < last:
        found = histogram(first, last)
        ends = found.counts.cumsum()
        bucket = np.searchsorted(ends, index, "right")
        index -= int(ends[bucket] - found.counts[bucket])
        first, last = int(found.lows[bucket]), int(found.highs[bucket])
    return first
