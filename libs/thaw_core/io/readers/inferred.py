"""Reading rules that were inferred from a whole log.

The `profile` table stores them, because one night's file may be too small to show them again.
"""

from dataclasses import dataclass, field
from typing import Self, get_args

from thaw_core.io import profile_rows
from thaw_core.io.readers.columns import Kind
from thaw_core.io.readers.dates import DateOrder
from thaw_core.io.readers.ids import AMBIGUOUS_USER_IDS


@dataclass
class InferredRules:
    """The decisions of one ingest that later refreshes keep to."""

    orders: dict[Kind, DateOrder] = field(default_factory=dict)
    """The order of day, month and year in the log's dates and in the catalog's."""
    guests: dict[str, bool] = field(default_factory=dict)
    """For each ambiguous user id seen so far, such as 0 or NA, whether it stands for guests."""
    is_item_first: bool | None = None
    """Whether a log with no header has the item before the user. None if there was no such log."""
    is_catalog_from_log: bool = False
    """Whether titles come from the log, because no catalog was given."""
    keeps_float_ids: bool | None = False
    """Whether ids such as 17.0 stay as written, as thaw 0.3 stored them. None if not yet known."""

    @classmethod
    def from_profile(cls, counts: dict[str, int]) -> Self:
        def flag(name: str) -> bool | None:
            return bool(counts[name]) if name in counts else None

        guests = {
            user: flag(profile_rows.IS_GUEST.format(user=user)) for user in AMBIGUOUS_USER_IDS
        }
        is_from_0_3 = profile_rows.GUEST_EVENTS not in counts
        return cls(
            orders={
                kind: order
                for kind in get_args(Kind)
                for order in get_args(DateOrder)
                if flag(profile_rows.DATE_ORDER.format(kind=kind, order=order))
            },
            guests={user: is_guest for user, is_guest in guests.items() if is_guest is not None},
            is_item_first=flag(profile_rows.ITEM_FIRST),
            is_catalog_from_log=bool(flag(profile_rows.CATALOG_FROM_LOG)),
            keeps_float_ids=None if is_from_0_3 else bool(flag(profile_rows.KEEPS_FLOAT_IDS)),
        )

    def to_profile(self) -> dict[str, int]:
        flags: dict[str, int] = {}
        for kind, order in self.orders.items():
            flags[profile_rows.DATE_ORDER.format(kind=kind, order=order)] = 1
        for user, is_guest in sorted(self.guests.items()):
            flags[profile_rows.IS_GUEST.format(user=user)] = int(is_guest)
        if self.is_item_first is not None:
            flags[profile_rows.ITEM_FIRST] = int(self.is_item_first)
        if self.is_catalog_from_log:
            flags[profile_rows.CATALOG_FROM_LOG] = 1
        if self.keeps_float_ids:
            flags[profile_rows.KEEPS_FLOAT_IDS] = 1
        return flags
