"""Bounds on what a user gives. A stored plan may hold any value, and still has to open."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, PositiveInt, ValidationInfo

MAX_COUNT = 2**31 - 1
"""Spark takes counts as 32-bit integers."""


def given_only(is_valid: Callable[[Any], object], rule: str) -> AfterValidator:
    """A check that settings which are read from JSON skip."""

    def check(value: Any, info: ValidationInfo) -> Any:
        if info.mode == "python" and not is_valid(value):
            raise ValueError(rule)
        return value

    return AfterValidator(check)


def at_most(limit: float) -> AfterValidator:
    return given_only(lambda value: value <= limit, f"it must be at most {limit:,}")


Count = Annotated[PositiveInt, at_most(MAX_COUNT)]
Name = Annotated[
    str, given_only(lambda text: text.strip() and text.isprintable(), "it must be a name")
]
