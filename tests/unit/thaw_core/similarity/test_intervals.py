"""Intervals of agreement, from one task to thousands."""

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from thaw_core.evaluation.bootstrap import Bootstrap
from thaw_core.similarity.intervals import IntervalEstimator


def bounds(interval):
    return interval.low, interval.high


def hits(count, size):
    return (np.arange(size) < count) * 1.0


@pytest.mark.parametrize(("count", "size"), [(1, 1), (2, 2), (0, 5), (9, 10), (3, 200), (900, 900)])
def test_few_hits_or_few_misses_get_the_exact_binomial_interval(count, size):
    found = bounds(IntervalEstimator(np.arange(size), 0).mean(hits(count, size)))
    low, high = binomtest(count, size).proportion_ci()
    assert found == pytest.approx((low, high), abs=0.03 * (high - low))


@pytest.mark.parametrize("size", [2, 10, 30, 100])
def test_an_interval_holds_the_true_agreement_about_as_often_as_it_says(size):
    intervals, counts = IntervalEstimator(np.arange(size), 0), np.arange(size + 1)
    low, high = np.array([bounds(intervals.mean(hits(count, size))) for count in counts]).T
    for truth in np.linspace(0.01, 0.99, 50):
        assert binom.pmf(counts, size, truth) @ ((low <= truth) & (truth <= high)) > 0.92


@pytest.mark.parametrize(("wins", "is_clear"), [(0, False), (4, False), (12, True)])
def test_a_few_wins_and_no_loss_are_not_yet_a_difference(wins, is_clear):
    gap = IntervalEstimator(np.arange(200), 0).difference(hits(100 + wins, 200), hits(100, 200))
    assert (gap.value, gap.low > 0) == (pytest.approx(wins / 200), is_clear)
    assert gap.high > gap.value


def test_many_tasks_get_the_plain_bootstrap():
    credit, baseline, ones = hits(700, 2000), np.roll(hits(700, 2000), 100), np.ones(2000)
    intervals, bootstrap = IntervalEstimator(np.arange(2000), 0), Bootstrap(2000, 0)
    assert bounds(intervals.mean(credit)) == bootstrap.mean(credit, ones).interval
    gap = bootstrap.mean(credit, ones) - bootstrap.mean(baseline, ones)
    assert bounds(intervals.difference(credit, baseline)) == pytest.approx(gap.interval)


@pytest.mark.parametrize("size", [4, 200])
def test_repeating_a_source_does_not_narrow_the_interval(size):
    credit, sources = hits(size / 2, size), np.arange(size)
    once = bounds(IntervalEstimator(sources, 0).mean(credit))
    assert bounds(IntervalEstimator(sources.repeat(9), 0).mean(credit.repeat(9))) == pytest.approx(
        once
    )
