import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thaw_core.ranking.exposure import (
    Boost,
    ExposurePoint,
    ExposureReranker,
    boost_for,
    choose_level,
    cold_counts,
    holds_back,
)
from thaw_core.ranking.topk import TopK, top_k_of
from thaw_core.settings import Exposure

CURVE = [
    ExposurePoint(0, 0, 0.20),
    ExposurePoint(0.1, 0.12, 0.19),
    ExposurePoint(0.3, 0.32, 0.17),
    ExposurePoint(1, 1, 0),
]


def shortlists(cold_items, warm_items=300):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(200, warm_items + cold_items)).astype(np.float32)
    items = np.arange(scores.shape[1], dtype=np.int32)
    parts = (slice(warm_items), slice(warm_items, None))
    return [top_k_of(scores[:, part], items[part], 50) for part in parts]


@pytest.mark.parametrize("cold_items", [60, 3000])
@pytest.mark.parametrize("level", [0, 0.05, 0.5, 1])
def test_a_level_is_the_share_of_slots_however_many_cold_items_there_are(cold_items, level):
    warm, cold = shortlists(cold_items)
    _, is_cold = ExposureReranker(warm, cold).lists(boost_for(level, warm, cold))
    assert is_cold.mean() == pytest.approx(level, abs=1e-3)


@given(
    st.integers(0, 2**32),
    st.sampled_from([0, 0.5, 0.9]),
    st.sampled_from([-2, 0, 0.5, 1, np.inf]),
    st.sampled_from([0, 2, 6, 50]),
)
def test_cold_items_are_counted_as_the_merge_would_list_them(seed, barred, offset, cap):
    rng = np.random.default_rng(seed)
    scores, items = rng.integers(4, size=(30, 24)).astype(np.float32), np.arange(24, dtype=np.int32)
    scores[rng.random(scores.shape) < barred] = -np.inf
    is_cold, boost = rng.random(24) < 0.5, Boost(offset, cap)
    warm, cold = (top_k_of(scores[:, part], items[part], 6) for part in (~is_cold, is_cold))
    _, listed = ExposureReranker(warm, cold).lists(boost)
    assert cold_counts(warm, cold, boost).tolist() == listed.sum(axis=1).tolist()


def test_a_level_beyond_reach_shows_every_cold_item_and_not_at_the_top():
    warm, cold = shortlists(cold_items=2)
    _, is_cold = ExposureReranker(warm, cold).lists(boost_for(0.2, warm, cold))
    assert is_cold.sum() == 2 * 200
    assert is_cold[:, 0].mean() < 1


def test_however_cold_scores_drift_no_list_exceeds_twice_the_level():
    warm, cold = shortlists(cold_items=100)
    drifted = TopK(cold.items, cold.scores + 100)
    items, is_cold = ExposureReranker(warm, drifted).lists(boost_for(0.1, warm, cold))
    assert (items == np.hstack([cold.items[:, :10], warm.items[:, :40]])).all()
    assert ExposureReranker(warm, drifted).lists(Boost())[1].all()
    assert is_cold.mean() == 0.2


def test_at_level_zero_cold_items_still_fill_a_list_that_warm_ones_cannot():
    warm, cold = shortlists(cold_items=100, warm_items=10)
    items, is_cold = ExposureReranker(warm, cold).lists(boost_for(0, warm, cold))
    assert not is_cold[:, :10].any()
    assert (items[:, 10:] == cold.items[:, :40]).all()


@pytest.mark.parametrize(
    ("exposure", "level"),
    [
        (Exposure(max_warm_loss=0.1), 0.2),
        (Exposure(max_warm_loss=0), 0),
        (Exposure(max_warm_loss=1), 1),
        (Exposure(share=0.22), 0.2),
    ],
)
def test_the_level_is_the_highest_within_the_setting(exposure, level):
    assert choose_level(CURVE, exposure) == pytest.approx(level)


@pytest.mark.parametrize(
    "curve",
    [
        [],
        [ExposurePoint(0, 0, 0.2), ExposurePoint(1, 0, 0.2)],
        [ExposurePoint(0, 0, None), ExposurePoint(1, 1, None)],
    ],
)
def test_a_curve_without_cold_items_or_warm_queries_chooses_nothing(curve):
    assert choose_level(curve, Exposure()) is None


@pytest.mark.parametrize(
    ("cold_items", "earned", "expected"), [(10, 0.05, False), (10, 0.15, True), (3000, 0, True)]
)
def test_a_level_holds_cold_items_back_if_they_earn_more_here_or_on_validation(
    cold_items, earned, expected
):
    boost = boost_for(0.1, *shortlists(cold_items))
    assert holds_back(0.1, boost, CURVE, earned) == expected
