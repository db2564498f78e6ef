"""Settings for what a served list may hold: the shop's rules, and variety."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from thaw_core.settings.bounds import Count, Name
from thaw_core.settings.section import Fraction, Section


def as_text(value: object) -> object:
    """TOML's numbers and switches, as a catalog's are read."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).lower() if isinstance(value, bool | int | float) else value


Text = Annotated[str, BeforeValidator(as_text)]


class Condition(Section):
    """Holds for the items that have one of `values`, or the user's own value, in a column."""

    column: Name
    values: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    user: Name | None = None
    """A column of the users file."""
    strict: bool = False
    """Whether a user with no value there gets no item. If not, the rule is skipped for them."""

    @model_validator(mode="after")
    def _has_one_side(self) -> Self:
        if (self.values is None) == (self.user is None):
            raise ValueError("give it either `values` or `user`")
        return self


class Cap(Section):
    column: Name
    max: Count
    """The most items with one value that a list may have."""


class PinnedItem(Section):
    item: Text
    rank: Annotated[int, Field(ge=1, le=1000)] = 1


class Rules(Section):
    keep: tuple[Condition, ...] = ()
    """An item is listed only if all of these hold."""
    drop: tuple[Condition, ...] = ()
    """An item is not listed if any of these holds."""
    caps: tuple[Cap, ...] = ()
    blocked: tuple[Text, ...] = ()
    """The ids of items that are never listed."""
    pinned: tuple[PinnedItem, ...] = ()

    def __bool__(self) -> bool:
        return any(value for _, value in self)

    @property
    def item_columns(self) -> list[str]:
        return [rule.column for rules in (self.keep, self.drop, self.caps) for rule in rules]

    @property
    def user_columns(self) -> list[str]:
        return list(dict.fromkeys(rule.user for rule in self.keep + self.drop if rule.user))


class Variety(Section):
    max_per_family: Annotated[int, Field(ge=0, le=10)] | None = None
    """Items of one family in each ten slots, or 0 for no limit. By default validation chooses."""
    max_loss: Fraction = 0.03
    """The share of validation recall that the chosen limit may cost."""
    column: Name | None = None
    """The catalog's family column. By default one with a usual name, or else the titles' start."""
