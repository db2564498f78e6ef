"""A nightly ranker as it is stored: its signals with their weights, and its exposure."""

from typing import Any, Self

from pydantic import BaseModel, field_serializer, field_validator

from thaw_core.nightly.exposure import ExposurePolicy, PolicyRecall, choose_policy
from thaw_core.nightly.signals import Signal
from thaw_core.settings import Exposure
from thaw_core.settings.runs import RUNS


class RankerParameters(BaseModel, frozen=True):
    run: str
    signals: list[Signal]
    curve: list[PolicyRecall] = []
    """What each exposure policy gave on validation. It is empty if that had no query."""
    baseline_recall: list[float] = []
    """What the best baseline gave there, at each list length from 1."""
    policy: ExposurePolicy = ExposurePolicy()
    new_days: float = 60
    new_events: int = 10
    """An item is new for `new_days`, while fewer than `new_events` users have bought it."""
    allow_repeats: bool = False

    def with_exposure(self, settings: Exposure, k: int) -> Self:
        """Choose the policy for lists of length k. Only a blended run has one."""
        if not RUNS[self.run].blended:
            return self
        return self.model_copy(
            update={"policy": choose_policy(self.curve, self.baseline_recall, settings, k)}
        )

    @field_serializer("signals")
    def _with_kinds(self, signals: list[Signal]) -> list[dict[str, Any]]:
        return [{"kind": type(signal).__name__} | signal.model_dump() for signal in signals]

    @field_validator("signals", mode="before")
    @classmethod
    def _by_kind(cls, signals: list[Any]) -> list[Signal]:
        return [signal if isinstance(signal, Signal) else _parse(**signal) for signal in signals]


def _parse(kind: str, **fields: Any) -> Signal:
    return Signal.kinds[kind](**fields)
