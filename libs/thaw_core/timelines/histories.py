"""Users' histories at the moments when a list is asked for.

A row has the latest events, which a model reads, and `newly_seen`: the items that joined the
history since the user's previous row. Whole histories would grow with the square of their length.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data import schemas
from thaw_core.data.arrays import positions_in, to_micros
from thaw_core.data.ragged import Ragged
from thaw_core.nightly.history import RECENT_EVENTS
from thaw_core.settings import Split
from thaw_core.timelines.events import (
    NEVER,
    Timelines,
    UserShard,
    chunks,
    draws,
    opens_run,
    paired,
)


@dataclass(frozen=True)
class RowSpans:
    """For each request, the rows of some Timelines from a start up to an end."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    @classmethod
    def before(cls, rows: Timelines, users: NDArray, times: NDArray | int = NEVER) -> Self:
        """All of a user's rows that are strictly before a time."""
        return cls(rows.starts(users), rows.ends(users, times))

    @classmethod
    def since_previous(cls, rows: Timelines, users: NDArray, times: NDArray) -> Self:
        """The rows that a request sees and its user's previous one did not. Give them sorted."""
        spans = cls.before(rows, users, times)
        return cls(np.where(opens_run(users), spans.starts, np.roll(spans.ends, 1)), spans.ends)

    def __getitem__(self, requests: NDArray | slice) -> Self:
        return type(self)(self.starts[requests], self.ends[requests])

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.ends - self.starts

    def latest(self, count: int) -> Self:
        return type(self)(np.maximum(self.starts, self.ends - count), self.ends)

    def of(self, column: NDArray) -> Ragged:
        lengths = self.lengths
        shifts = np.repeat(self.starts - (lengths.cumsum() - lengths), lengths)
        return Ragged.of(column[np.arange(len(shifts)) + shifts], lengths)


def as_lists(rows: Ragged, names: pa.Array | None = None) -> pa.ListArray:
    """Ragged rows for Arrow. With `names`, each value is replaced by the name at that position."""
    values = rows.values if names is None else names.take(rows.values)
    return pa.ListArray.from_arrays(pa.array(rows.offsets, pa.int32()), values)


def as_sets(items: Ragged) -> Ragged:
    """Each row's distinct items, sorted."""
    pairs = np.sort(paired(items.owners, items.values))
    pairs = pairs[opens_run(pairs)]
    return Ragged.of(pairs.astype(np.int32), np.bincount(pairs >> 32, minlength=len(items)))


def seen_rows(shard: UserShard) -> Timelines:
    """The rows that make an item seen."""
    return shard.events[shard.events.is_seen] + shard.hidden


def moment_rows(
    user_ids: pa.Array,
    times: NDArray[np.int64],
    history: Ragged,
    seen: Ragged,
    seed: int,
    targets: Ragged | None = None,
    is_probe: bool = False,
) -> pa.Table:
    """Rows of MOMENTS."""
    if targets is None:
        targets = Ragged.of(np.empty(0, np.int32), np.zeros(len(times), np.int64))
    columns = {
        "user_id": user_ids,
        "timestamp": times,
        "history": as_lists(history),
        "newly_seen": as_lists(as_sets(seen)),
        "targets": as_lists(targets),
        "is_probe": np.full(len(times), is_probe),
        "draw": draws(user_ids, seed),
    }
    return pa.table(columns, schema=schemas.MOMENTS)


def _with_events(moments: pa.Table, events: Timelines, spans: RowSpans) -> pa.Table:
    """Rows of REQUESTS."""
    moments = moments.append_column("new_items", as_lists(spans.of(events.item)))
    return moments.append_column("new_times", as_lists(spans.of(events.time)))


def replayed_requests(shard: UserShard, moments: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Add to the moments of the shard's queries the user's events since their previous one."""
    asked = shard.queries[opens_run(shard.queries.user, shard.queries.time)]
    spans = RowSpans.since_previous(shard.events, asked.user, asked.time)
    for rows in moments:
        users = positions_in(rows["user_id"], shard.user_ids)
        requests = asked.ends(users, to_micros(rows["timestamp"]))
        yield _with_events(rows, shard.events, spans[requests])


@dataclass(frozen=True)
class LatestHistories:
    """Each user's events and seen items, for the nightly job."""

    shard: UserShard
    seen: Timelines
    split: Split

    @classmethod
    def of(cls, shard: UserShard, split: Split) -> Self:
        if not split.allow_repeats:
            return cls(shard, seen_rows(shard), split)
        # Only what was returned, and not bought again, is left out.
        returns = shard.hidden[shard.hidden.is_return]
        latest_first = shard.events[shard.events.is_target][::-1]
        bought = latest_first.times_of(returns.user, returns.item, missing=-NEVER)
        return cls(shard, returns[bought <= returns.time], split)

    def requests(self, now: int, seed: int) -> Iterator[pa.Table]:
        """Rows of REQUESTS. Only repeats are counted over the whole history."""
        events = self.shard.events
        users = events.user[opens_run(events.user)]
        for some in (users[part] for part in chunks(len(users))):
            spans, times = RowSpans.before(events, some), np.full(len(some), now)
            history = spans.latest(self.split.max_history).of(events.item)
            rows = moment_rows(
                self.shard.user_ids.take(some), times, history, self._seen(some), seed
            )
            spans = spans if self.split.allow_repeats else spans.latest(RECENT_EVENTS)
            yield _with_events(rows, events, spans)

    def cold_users(self) -> pa.Table:
        """Rows of COLD_USERS: those who have only hidden rows."""
        users = np.setdiff1d(self.shard.hidden.user, self.shard.events.user)
        columns = [self.shard.user_ids.take(users), as_lists(as_sets(self._seen(users)))]
        return pa.table(columns, schema=schemas.COLD_USERS)

    def _seen(self, users: NDArray) -> Ragged:
        return RowSpans.before(self.seen, users).of(self.seen.item)
