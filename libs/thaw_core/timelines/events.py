"""The events of some users as sorted arrays. A hash of the user cuts a log into such shards."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from thaw_core.data import schemas
from thaw_core.data.arrays import positions_in, to_micros
from thaw_core.data.keys import keyed, uniform

NEVER = np.iinfo(np.int64).max
"""A time after all others."""
CHUNK_ROWS = 2**14
"""Rows that hold lists are built so many at a time, since one user may have millions."""
_FLAGS = ("is_target", "is_seen", "is_return")
NUMBERED = schemas.of(
    user_id=schemas.STRING,
    time=schemas.LONG,
    item=schemas.INT,
    **dict.fromkeys(_FLAGS, schemas.BOOL),
)


def numbered(rows: pa.Table, item_ids: pa.Array, end: int = NEVER) -> pa.Table:
    """The rows before `end` on these items, as NUMBERED. A flag that they lack is false."""
    times, items = to_micros(rows["timestamp"]), positions_in(rows["item_id"], item_ids)
    columns = {"user_id": pa.repeat("", len(rows))} | dict.fromkeys(
        _FLAGS, pa.repeat(False, len(rows))
    )
    columns |= {name: rows[name] for name in columns if name in rows.column_names}
    columns |= {name: columns[name].fill_null(False) for name in _FLAGS}
    found = pa.table(columns | {"time": times, "item": items.astype(np.int32)}, schema=NUMBERED)
    return found.filter((items >= 0) & (times < end))


def draws(user_ids: pa.Array, seed: int) -> NDArray[np.float64]:
    """Each user's place in [0, 1). Workers read a range of these, and with it whole users."""
    return uniform(keyed(seed, "draw", user_ids))


def opens_run(*columns: NDArray) -> NDArray[np.bool_]:
    """Whether each row differs from the one before it."""
    opens = np.ones(len(columns[0]), bool)
    opens[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return opens


def place_in_run(*columns: NDArray) -> NDArray[np.int64]:
    """How many equal rows come directly before each row."""
    rows = np.arange(len(columns[0]))
    return rows - np.maximum.accumulate(np.where(opens_run(*columns), rows, 0))


def chunks(count: int, size: int = CHUNK_ROWS) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def paired(high: NDArray, low: NDArray) -> NDArray[np.int64]:
    """Two numbers from 0 to 2**31 as one, which sorts as the pair does."""
    return high.astype(np.int64) << 32 | low


@dataclass(frozen=True)
class Timelines:
    """Rows sorted by user and time.

    The rows of one moment are in catalog order: a seeded hash, which the loader knows too.
    """

    user: NDArray[np.int32]
    """A position in the shard's `user_ids`."""
    time: NDArray[np.int64]
    item: NDArray[np.int32]
    is_target: NDArray[np.bool_]
    is_seen: NDArray[np.bool_]
    is_return: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: NDArray | slice) -> Self:
        return type(self)(*(column[rows] for column in self._columns))

    def __add__(self, other: Self) -> Self:
        both = map(np.concatenate, zip(self._columns, other._columns, strict=True))
        return type(self)(*both).sorted() if len(other) else self

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), self._columns  # without the cached indexes

    @property
    def _columns(self) -> tuple[NDArray, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def sorted(self) -> Self:
        columns = {"user": self.user, "time": self.time, "item": self.item}
        order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in columns])
        return self[order.to_numpy()]

    def before(self, time: int) -> Self:
        return self[self.time < time]

    def shuffled(self, user_ids: pa.Array, item_ids: pa.Array, seed: int) -> Self:
        """Order each moment's rows by their own hashes, so that training sees no item as first."""
        opens = opens_run(self.user, self.time)
        tied = np.flatnonzero(~(opens & np.roll(opens, -1)))
        ids = user_ids.take(self.user[tied]), item_ids.take(self.item[tied])
        keys, order = keyed(seed, "moment", *ids, self.time[tied]), np.arange(len(self))
        order[tied] = tied[np.lexsort((keys, opens.cumsum()[tied]))]
        return self[order]

    def starts(self, users: NDArray) -> NDArray[np.int64]:
        """The first row of each user."""
        return np.searchsorted(self.user, users)

    def ends(self, users: NDArray, times: NDArray | int = NEVER) -> NDArray[np.int64]:
        """For each user and time, the row after the user's last one that is strictly earlier."""
        low, high = self.starts(users), np.searchsorted(self.user, users, "right")
        return search_between(self.time, low, high, np.broadcast_to(times, len(users)))

    @cached_property
    def by_item(self) -> NDArray[np.int64]:
        """The order of the rows by user and item, and then as they are."""
        return np.argsort(paired(self.user, self.item), kind="stable")

    def repeats(self) -> NDArray[np.int64]:
        """For each row, how many rows before it have the same user and item."""
        counts, order = np.empty(len(self), np.int64), self.by_item
        counts[order] = place_in_run(self.user[order], self.item[order])
        return counts

    def times_of(self, users: NDArray, items: NDArray, missing: int = NEVER) -> NDArray[np.int64]:
        """The time of the first row of each user and item."""
        order, wanted = self.by_item, paired(users, items)
        pairs = np.append(paired(self.user, self.item)[order], NEVER)
        found = np.searchsorted(pairs, wanted)
        return np.where(pairs[found] == wanted, np.append(self.time[order], 0)[found], missing)


def search_between(
    values: NDArray, low: NDArray, high: NDArray, wanted: NDArray
) -> NDArray[np.int64]:
    """Search for each wanted value in its own sorted span of `values`, by bisection."""
    low, high = low.copy(), high.copy()
    open_ = np.flatnonzero(low < high)
    while len(open_):
        middle = (low[open_] + high[open_]) // 2
        is_later = values[middle] < wanted[open_]
        low[open_[is_later]], high[open_[~is_later]] = middle[is_later] + 1, middle[~is_later]
        open_ = open_[low[open_] < high[open_]]
    return low


@dataclass(frozen=True)
class UserShard:
    """All rows of the users whose `draws` are from `low` to `high`, and some rows of guests."""

    low: float
    high: float
    user_ids: pa.Array
    """In the order of their draws."""
    events: Timelines
    hidden: Timelines
    """The rows that only make an item seen."""
    queries: Timelines
    guests: Timelines
    """Their `user` means nothing."""

    @classmethod
    def of(cls, rows: dict[str, pa.Table], seed: int, low: float = 0, high: float = 1) -> Self:
        """Sort NUMBERED rows, given by the names of this class's fields."""
        names = ("events", "hidden", "queries", "guests")
        given = [rows.get(name, NUMBERED.empty_table()) for name in names]
        everyone = pa.concat_tables(given[:-1])["user_id"].dictionary_encode().combine_chunks()
        order = np.argsort(draws(everyone.dictionary, seed))
        users = np.argsort(order).astype(np.int32)[everyone.indices.to_numpy()]
        *of_users, _ = np.split(users, np.cumsum([len(each) for each in given[:-1]]))
        timelines = (
            Timelines(user, *(each[name].to_numpy() for name in NUMBERED.names[1:])).sorted()
            for each, user in zip(
                given, [*of_users, np.zeros(len(given[-1]), np.int32)], strict=True
            )
        )
        return cls(low, high, everyone.dictionary.take(order), *timelines)

    @property
    def users(self) -> NDArray[np.int32]:
        return np.arange(len(self.user_ids), dtype=np.int32)

    @property
    def guest_sales(self) -> Timelines:
        return self.guests[self.guests.is_target]
