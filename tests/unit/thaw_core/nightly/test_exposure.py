import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thaw_core.nightly.exposure import (
    POLICIES,
    Candidates,
    ExposurePolicy,
    PolicyRecall,
    choose_policy,
)
from thaw_core.ranking.topk import NO_ITEM, top_k_of
from thaw_core.settings import Exposure


def curve(at_5, at_10, known):
    return [
        PolicyRecall(
            policy=policy,
            recall=[at_5(policy)] * 5 + [at_10(policy)] * 45,
            known_recall=[known(policy)] * 50,
        )
        for policy in POLICIES
    ]


CURVE = curve(
    lambda p: 0.1 * (1 - p.level),
    lambda p: 0.2 * (1 - p.level / 2),
    lambda p: 1 - p.max_share / 2 - p.level,
)


@pytest.mark.parametrize(
    ("settings", "k", "baseline", "policy"),
    [
        ({}, 10, 0.01, {"level": 0.16}),
        ({}, 5, 0.01, {"level": 0.08}),
        ({}, 1000, 0.01, {"level": 0.16}),
        ({}, 10, 0.17, {"level": 0.06}),
        ({}, 10, 0.9, {"level": 0.025}),
        ({"max_trial_loss": 0}, 10, 0.01, {}),
        ({"max_trial_loss": 0.2}, 10, 0.9, {"level": 0.4}),
        ({"max_warm_loss": 0.1}, 10, 0.01, {"max_share": 0.2}),
        ({"max_warm_loss": 0.6}, 10, 0.01, {"level": 0.1}),
        ({"share": 0.3}, 10, 0.01, {"max_share": 0.3, "is_exact": True}),
    ],
)
def test_exposure_is_chosen_at_the_served_length_and_only_a_user_limits_it(
    settings, k, baseline, policy
):
    assert choose_policy(CURVE, [baseline] * 50, Exposure(**settings), k) == ExposurePolicy(
        **policy
    )


def test_with_no_validation_a_limit_still_holds():
    assert choose_policy([], [], Exposure(), 10) == ExposurePolicy(level=0.1)
    assert choose_policy([], [], Exposure(max_warm_loss=0.2), 10).max_share == 0.2


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 25), st.sampled_from(POLICIES))
def test_any_policy_gives_a_full_list_of_distinct_items_within_its_limit(seed, size, k, policy):
    rng, items = np.random.default_rng(seed), np.arange(size, dtype=np.int32)
    scores, is_new = rng.normal(size=(4, size)).astype(np.float32), rng.random(size) < 0.5
    picks = top_k_of(rng.normal(size=(4, is_new.sum())).astype(np.float32), items[is_new], k)
    ranked = top_k_of(scores, items, size + k)
    lists = Candidates(ranked, picks, is_new, rng.random(4)).lists(policy, k).items
    for row, best in zip(lists, ranked.items[:, 0], strict=True):
        listed = row[row != NO_ITEM]
        assert len(set(listed)) == len(listed) == min(k, size)
        assert is_new[listed].sum() <= max(np.ceil(policy.max_share * k), k - (~is_new).sum())
        assert policy.is_limited or row[0] == best
