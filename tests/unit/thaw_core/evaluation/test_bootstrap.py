import numpy as np
import pytest

from thaw_core.evaluation.bootstrap import Bootstrap

HITS = (np.arange(2000) % 5 == 0) * 1.0
ONE_EACH = np.ones(2000)


def half_width(estimate):
    low, high = estimate.interval
    return (high - low) / 2


def test_independent_queries_get_the_binomial_interval():
    estimate = Bootstrap(2000, seed=0).mean(HITS, ONE_EACH)
    assert estimate.value == 0.2
    assert half_width(estimate) == pytest.approx(1.96 * (0.2 * 0.8 / 2000) ** 0.5, rel=0.1)


def test_a_users_repeated_queries_do_not_narrow_the_interval():
    bootstrap = Bootstrap(2000, seed=0)
    tenfold = bootstrap.mean(10 * HITS, 10 * ONE_EACH)
    assert tenfold.interval == pytest.approx(bootstrap.mean(HITS, ONE_EACH).interval)


def test_a_paired_difference_finds_a_gain_that_the_separate_intervals_hide():
    bootstrap, better = Bootstrap(2000, seed=0), HITS.copy()
    better[1:100:5] = 1
    a, b = bootstrap.mean(better, ONE_EACH), bootstrap.mean(HITS, ONE_EACH)
    assert a.interval[0] < b.interval[1]
    assert (a - b).value == pytest.approx(0.01)
    assert (a - b).interval[0] > 0
