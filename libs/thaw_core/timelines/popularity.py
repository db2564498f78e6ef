"""The order and popularity of a split's candidates. It counts users, so a bot has one vote."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.keys import keyed
from thaw_core.data.schemas import TIME
from thaw_core.timelines.events import NEVER, Timelines, opens_run

RECENT_HALF_LIFE = 1 / 16
MAX_REPEATS = 5
"""Models train on this many of a user's latest targets on one item, and as many other events."""
RUNAWAY_SHARE, RUNAWAY_LEAD = 0.1, 20
"""A runaway item has this share of all votes, and this many times the mean item's."""
_MILLION = 10**6


def catalog_order(item_ids: pa.Array, seed: int) -> NDArray[np.int64]:
    """The items in seeded-hash order, which settles ties."""
    return np.argsort(keyed(seed, "item", item_ids))


def are_runaways(votes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether each item is a bestseller that is left out when the time scale is measured."""
    total = votes.sum()
    mean = total / max(1, np.count_nonzero(votes))
    return (votes > RUNAWAY_SHARE * total) & (votes > RUNAWAY_LEAD * mean)


@dataclass(frozen=True)
class Clock:
    """Measures how old events are, in a unit that suits a log of any span."""

    present: int
    median_age: int
    """Of a vote, in microseconds."""

    def age(self, times: NDArray[np.int64]) -> NDArray[np.float64]:
        """In median ages."""
        return (self.present - np.minimum(times, self.present)) / self.median_age


@dataclass(frozen=True)
class ItemVotes:
    """A row for each user and item, and one for each sale to a guest."""

    item: NDArray[np.int32]
    time: NDArray[np.int64]
    """Of the latest event."""
    first_event: NDArray[np.int64]
    events: NDArray[np.int64]
    training_events: NDArray[np.int64]

    @classmethod
    def of(cls, events: Timelines, guest_sales: Timelines) -> Self:
        events = events[events.by_item]
        opens = opens_run(events.user, events.item)
        votes = opens.cumsum() - 1
        counts = np.bincount(votes)
        targets = np.bincount(votes[events.is_target], minlength=len(counts))
        trained = np.minimum(targets, MAX_REPEATS) + np.minimum(counts - targets, MAX_REPEATS)
        return cls(
            np.append(events.item[opens], guest_sales.item),
            np.append(events.time[np.roll(opens, -1)], guest_sales.time),
            np.append(events.time[opens], guest_sales.time),
            np.pad(counts, (0, len(guest_sales)), constant_values=1),
            np.pad(trained, (0, len(guest_sales))),
        )


@dataclass(frozen=True)
class ItemTotals:
    """The votes of each item. They are whole numbers, which give the same sum in any order."""

    sums: NDArray[np.int64]
    """[4, items]: events, training events, users, and millionths of recent events."""
    first_event: NDArray[np.int64]

    @classmethod
    def of(cls, votes: ItemVotes, clock: Clock, size: int) -> Self:
        weights = np.floor(0.5 ** (clock.age(votes.time) / RECENT_HALF_LIFE) * _MILLION + 0.5)
        columns = votes.events, votes.training_events, None, weights
        first_event = np.full(size, NEVER)
        np.minimum.at(first_event, votes.item, votes.first_event)
        sums = [np.bincount(votes.item, column, size) for column in columns]
        return cls(np.array(sums, np.int64), first_event)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums, np.minimum(self.first_event, other.first_event))

    @property
    def is_cold(self) -> NDArray[np.bool_]:
        return self.first_event == NEVER

    def columns(self, clock: Clock) -> dict[str, NDArray | pa.Array]:
        """What CATALOG adds to the items' own columns."""
        events, training_events, users, recent = self.sums
        return {
            "events": events,
            "training_events": training_events,
            "users": users,
            "recent_events": recent / _MILLION,
            "age": clock.age(self.first_event),
            "first_event": pa.array(self.first_event, TIME, mask=self.is_cold),
            "is_cold": self.is_cold,
        }
