"""What a whole log showed and one night's file may not. The `profile` table carries it on."""

from dataclasses import dataclass, field
from typing import Self, get_args

from thaw_core.io.readers.columns import Kind
from thaw_core.io.readers.dates import Order
from thaw_core.io.readers.ids import MAYBE_GUESTS

FROM_LOG = "the catalog is taken from the log"
_ORDER = "{} dates are in the order {}"
_GUEST = "the user_id {} is a guest"
_ITEM_FIRST = "the item comes before the user"
_POINTS = "ids keep a final .0"


@dataclass
class Inferred:
    orders: dict[Kind, Order] = field(default_factory=dict)
    guests: dict[str, bool] = field(default_factory=dict)
    """Whether each doubtful user id that has come up is a guest's."""
    is_item_first: bool | None = None
    """In a log that has no header."""
    is_catalog_from_log: bool = False
    keeps_points: bool | None = False
    """The stored ids are as thaw 0.3 read them, such as 17.0. None if that is yet to be seen."""

    @classmethod
    def from_profile(cls, counts: dict[str, int]) -> Self:
        def flag(name: str) -> bool | None:
            return bool(counts[name]) if name in counts else None

        return cls(
            orders={
                kind: order
                for kind in get_args(Kind)
                for order in get_args(Order)
                if flag(_ORDER.format(kind, order))
            },
            guests={u: bool(counts[n]) for u in MAYBE_GUESTS if (n := _GUEST.format(u)) in counts},
            is_item_first=flag(_ITEM_FIRST),
            is_catalog_from_log=bool(flag(FROM_LOG)),
            keeps_points=bool(flag(_POINTS)) if "guest events" in counts else None,
        )

    def to_profile(self) -> dict[str, int]:
        flags = {_ORDER.format(kind, order): True for kind, order in self.orders.items()}
        flags |= {_GUEST.format(user): is_guest for user, is_guest in sorted(self.guests.items())}
        flags |= {} if self.is_item_first is None else {_ITEM_FIRST: self.is_item_first}
        flags |= {FROM_LOG: True} if self.is_catalog_from_log else {}
        flags |= {_POINTS: True} if self.keeps_points else {}
        return {name: int(flag) for name, flag in flags.items()}
