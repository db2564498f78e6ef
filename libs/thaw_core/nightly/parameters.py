"""A nightly ranker as it is stored: its signals with their weights, and its exposure."""

from typing import Any, Self

from pydantic import BaseModel, field_serializer, field_validator

from thaw_core.nightly.exposure import ExposurePolicy, PolicyRecall, choose_policy
from thaw_core.nightly.signals import Signal
from thaw_core.settings import Exposure, Variety
from thaw_core.settings.runs import RUNS

FAMILY_LIMITS = (3, 4, 5, 7)
"""Those that validation measures, from the most variety to the least."""


class RankerParameters(BaseModel, frozen=True):
    run: str
    signals: list[Signal]
    curve: list[PolicyRecall] = []
    """What each exposure policy gave on validation. It is empty if that had no query."""
    baseline_recall: list[float] = []
    """What the best baseline gave there, at each list length from 1."""
    policy: ExposurePolicy = ExposurePolicy()
    family_recall: dict[int, list[float]] = {}
    """What each limit on a family gave on validation, at each list length. 0 is no limit."""
    per_family: int = 0
    """The most items of one family in each ten slots, or 0 for no limit."""
    new_days: float = 60
    new_events: int = 10
    """An item is new for `new_days`, while fewer than `new_events` users have bought it."""
    allow_repeats: bool = False

    def under(self, exposure: Exposure, variety: Variety, k: int) -> Self:
        """Choose exposure and variety for lists of length k. By default a baseline has neither."""
        policy, limit = ExposurePolicy(), variety.max_per_family
        if RUNS[self.run].blended:
            policy = choose_policy(self.curve, self.baseline_recall, exposure, k)
            limit = self._family_limit(variety.max_loss, k) if limit is None else limit
        return self.model_copy(update={"policy": policy, "per_family": limit or 0})

    def family_loss(self, limit: int, k: int) -> float | None:
        """The share of validation recall that a limit on families cost, if it was measured."""
        if limit not in self.family_recall:
            return None
        limited, free = (self.family_recall[n][:k][-1] for n in (limit, 0))
        return 1 - limited / free if free else 0.0

    def _family_limit(self, budget: float, k: int) -> int:
        if not self.family_recall:  # validation had no query, or a ranker of format 3 did not ask
            return 0 if self.curve else FAMILY_LIMITS[0]
        return next((n for n in FAMILY_LIMITS if (self.family_loss(n, k) or 0) <= budget), 0)

    @field_serializer("signals")
    def _with_kinds(self, signals: list[Signal]) -> list[dict[str, Any]]:
        return [{"kind": type(signal).__name__} | signal.model_dump() for signal in signals]

    @field_validator("signals", mode="before")
    @classmethod
    def _by_kind(cls, signals: list[Any]) -> list[Signal]:
        return [signal if isinstance(signal, Signal) else _parse(**signal) for signal in signals]


def _parse(kind: str, **fields: Any) -> Signal:
    return Signal.kinds[kind](**fields)
