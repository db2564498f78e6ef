"""The shop's rules, applied to one catalog."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.strings import Strings
from thaw_core.nightly.attributes import Attributes
from thaw_core.settings import Rules

UserValues = tuple[tuple[str, ...], ...]
"""A user's cells in each of `Rules.user_columns`."""
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class CatalogRules:
    settings: Rules
    attributes: Attributes
    is_allowed: Mask
    """By the rules that are the same for every user."""
    groups: sparse.csr_array
    """[catalog, groups]: the brands, categories and so on that an item counts towards."""
    caps: NDArray[np.int32]
    """[groups]"""
    pins: NDArray[np.int32]
    """[2, pins]: the items and their slots, counted from 0, in the order of the slots."""

    @classmethod
    def of(cls, settings: Rules, attributes: Attributes, ids: Strings) -> Self:
        """Ids and columns that the catalog lacks match nothing."""
        is_allowed = np.ones(len(ids), bool)
        for is_kept, conditions in ((True, settings.keep), (False, settings.drop)):
            for each in conditions:
                if each.values:
                    is_allowed &= attributes.having(each.column, each.values) == is_kept
        is_allowed[[item for item in map(ids.find, settings.blocked) if item >= 0]] = False
        groups = [attributes.groups(cap.column) for cap in settings.caps]
        caps = np.repeat([cap.max for cap in settings.caps], [each.shape[0] for each in groups])
        members = sparse.vstack([*groups, sparse.csr_array((0, len(ids)), dtype=bool)])
        in_order = sorted(settings.pinned, key=lambda pin: pin.rank)
        pins = [(item, pin.rank - 1) for pin in in_order if (item := ids.find(pin.item)) >= 0]
        return cls(
            settings,
            attributes,
            is_allowed,
            members.T.tocsr(),
            caps.astype(np.int32),
            np.array(pins, np.int32).reshape(-1, 2).T,
        )

    def check(self, ids: Strings, family_column: str | None) -> Iterator[str]:
        """Raise InputError for an unknown column, and yield a line on what else matches nothing."""
        settings = self.settings
        for column in filter(None, [*settings.item_columns, family_column]):
            self.attributes.require(column)
        for rule in settings.keep + settings.drop:
            for value in rule.values or ():
                if not self.attributes.having(rule.column, [value]).any():
                    yield f"A rule names the {rule.column} {value!r}, which no item has."
        named = [*settings.blocked, *(pin.item for pin in settings.pinned)]
        if unknown := [name for name in named if ids.find(name) < 0]:
            yield f"Blocked or pinned ids not in the catalog: {len(unknown):,}, as {unknown[0]!r}."

    @cached_property
    def allowed_for(self) -> Callable[[UserValues], Mask | None]:
        """What the rules on users' columns allow a user, or None if they allow everything."""
        return lru_cache(64)(self._allowed_for)

    def _allowed_for(self, values: UserValues) -> Mask | None:
        settings, masks = self.settings, []
        cells = dict(zip(settings.user_columns, values, strict=False))
        for is_kept, conditions in ((True, settings.keep), (False, settings.drop)):
            for each in (each for each in conditions if each.user):
                if mine := cells.get(each.user or ""):
                    masks.append(self.attributes.having(each.column, mine) == is_kept)
                elif each.strict:
                    masks.append(np.zeros(len(self.is_allowed), bool))
        return np.logical_and.reduce(masks) if masks else None
