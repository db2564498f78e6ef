"""How much room new items get in a served list."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from thaw_core.settings import LIST_LENGTH, Exposure

LEAST_LEVEL, UNVALIDATED_LEVEL, MOST_LEVEL = 0.025, 0.1, 0.2
MOST_LOSS, SHARE_OF_LEAD = 0.08, 0.2
"""By default trials may cost this share of recall, and this share of the lead over a baseline."""


class ExposurePolicy(BaseModel, frozen=True):
    """By default none: the list is the items by score."""

    level: float = 0.0
    """The share of slots that is kept for trying new items."""
    max_share: float = 1.0
    """New items get no more than this share of the slots, unless the others run out."""
    is_exact: bool = False
    """Whether `max_share` is also filled, whatever the new items' fit."""

    @property
    def is_limited(self) -> bool:
        return self.is_exact or self.max_share < 1

    @property
    def explores(self) -> bool:
        return self.is_exact or self.level > 0


POLICIES = (
    *(ExposurePolicy(max_share=share) for share in (0, 0.1, 0.3, 0.6)),
    *(ExposurePolicy(level=level) for level in (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)),
)
"""Those that validation measures, from the least exposure to the most."""


class PolicyRecall(BaseModel, frozen=True):
    """What a policy gave on the replayed validation split, at each list length from 1."""

    policy: ExposurePolicy
    recall: list[float]
    known_recall: list[float]
    """Of the queries whose item was not new."""


def choose_policy(
    curve: Sequence[PolicyRecall], baseline: Sequence[float], settings: Exposure, k: int
) -> ExposurePolicy:
    """The most exposure that the settings allow, for lists of length k.

    Only a limit that the user has set can hold new items below the slots that their scores earn.

    Args:
        curve: What each of POLICIES gave on validation. It may be empty.
        baseline: The best baseline's validation recall at each list length from 1.
        settings: The user's settings.
        k: The length of the served lists.
    """
    trials = [point for point in curve if not point.policy.is_limited]
    # With nothing to go by: one slot in n costs at most one hit in n, as it displaces the weakest.
    if settings.share is not None:
        return ExposurePolicy(max_share=settings.share, is_exact=True)
    if (budget := settings.max_warm_loss) is not None:
        found = _within(budget, curve, [point.known_recall[:k][-1] for point in curve])
        return found or ExposurePolicy(max_share=budget, is_exact=True)
    if (budget := settings.max_trial_loss) is not None:
        found = _within(budget, trials, [point.recall[:k][-1] for point in trials])
        return found or ExposurePolicy(level=min(budget, POLICIES[-1].level))
    if not trials or not trials[0].recall[:k][-1]:
        return ExposurePolicy(level=UNVALIDATED_LEVEL)
    levels = [MOST_LEVEL]
    for length in (k, LIST_LENGTH):  # the loader may be asked for longer lists than are published
        recalls = [point.recall[:length][-1] for point in trials]
        lead = max(0, 1 - baseline[:length][-1] / recalls[0])
        found = _within(min(MOST_LOSS, SHARE_OF_LEAD * lead), trials, recalls)
        levels += [found.level] if found else []
    return ExposurePolicy(level=max(LEAST_LEVEL, min(levels)))


def _within(
    budget: float, curve: Sequence[PolicyRecall], recalls: list[float]
) -> ExposurePolicy | None:
    """The policy that loses this share of the first point's recall, or None if that has none."""
    if not recalls or not recalls[0]:
        return None
    losses = [1 - recall / recalls[0] for recall in recalls]
    over = next((n for n, loss in enumerate(losses) if loss > budget), None)
    if over is None:
        return curve[-1].policy
    ends = [point.policy for point in curve[over - 1 : over + 1]]
    level, share = (
        round(float(np.interp(budget, losses[over - 1 : over + 1], values)), 4)
        for values in ([end.level for end in ends], [end.max_share for end in ends])
    )
    return ExposurePolicy(level=level, max_share=share)
