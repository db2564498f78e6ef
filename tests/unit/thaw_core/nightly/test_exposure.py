import pytest

from thaw_core.nightly.exposure import (
    POLICIES,
    ExposurePolicy,
    PolicyRecall,
    choose_policy,
)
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
