"""The item statistics that the nightly ranker reads, for a replay and for a real refresh alike.

A user's first event on an item is its one sale to them, so no bot can make a trend.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data import schemas
from thaw_core.data.arrays import to_micros
from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import SALES_COLUMNS, STATISTICS
from thaw_core.data.times import DAY
from thaw_core.nightly import cooccurrence
from thaw_core.timelines.events import (
    NEVER,
    UserShard,
    chunks,
    paired,
    place_in_run,
    search_between,
)
from thaw_core.timelines.histories import as_lists
from thaw_core.timelines.times import TimeSummary

STRAY_DAYS = 30
"""A few last events that are this long after the others are taken to have a wrong date."""
CHUNK_SALES = 2**18
"""The pairs of so many sales are held at once. Each sale is in up to twice WINDOW of them."""
EVENT_COUNTS = schemas.of(item=schemas.INT, period=schemas.LONG, count=schemas.LONG)


@dataclass(frozen=True)
class Schedule:
    """Refreshes at the multiples of a period. Times are in microseconds."""

    every: timedelta

    @property
    def period(self) -> int:
        return self.every // timedelta(microseconds=1)

    def last(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """The refresh at or before each time."""
        return times - times % self.period

    def after_all(self, sales: TimeSummary) -> int:
        """The first refresh that sees all of these sales, but for those with a wrong date."""
        times = sales.doubted or [0]
        end = next(time for time in times if time - times[-1] <= STRAY_DAYS * DAY)
        return end - end % self.period + self.period


@dataclass(frozen=True)
class Refreshes:
    """When sales start to count. All before the `cut` do so at the `first` refresh."""

    schedule: Schedule
    first: int
    first_as_of: int
    """The time to which the first refresh decays its sales. Each later one uses its own."""
    cut: int = NEVER

    def of(self, times: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each sale, its refresh and the time to which it is decayed."""
        later, is_first = self.schedule.last(times) + self.schedule.period, times < self.cut
        return np.where(is_first, self.first, later), np.where(is_first, self.first_as_of, later)


@dataclass(frozen=True)
class ShardSales:
    """Each user's first event on each item, in order, and then the sales to guests."""

    item: NDArray[np.int32]
    time: NDArray[np.int64]
    earlier: NDArray[np.int8]
    """How many of the sales directly before it are paired with it."""

    @classmethod
    def of(cls, shard: UserShard, item_ids: pa.Array, seed: int) -> Self:
        firsts = shard.events[shard.events.repeats() == 0]
        firsts, guests = firsts.shuffled(shard.user_ids, item_ids, seed), shard.guest_sales
        earlier = np.minimum(place_in_run(firsts.user), cooccurrence.WINDOW).astype(np.int8)
        return cls(
            np.append(firsts.item, guests.item),
            np.append(firsts.time, guests.time),
            np.pad(earlier, (0, len(guests))),
        )

    def statistics(self, refreshes: Refreshes, with_neighbours: bool) -> Iterator[pa.Table]:
        """Rows of STATISTICS, which `add_up` combines with those of other shards."""
        for part in chunks(len(self.item), CHUNK_SALES):
            yield self._statistics(part, refreshes, with_neighbours)

    def _statistics(self, part: slice, refreshes: Refreshes, with_neighbours: bool) -> pa.Table:
        items = self.item[part]
        refresh, as_of = refreshes.of(self.time[part])
        times = np.minimum(self.time[part], as_of - 1)
        ages = as_of - times
        rows: dict[str, NDArray] = {"refresh": refresh, "as_of": as_of, "item": items}
        rows |= {"first_sale": times, "users": np.ones(len(items), np.int64)}
        rows |= {name: 0.5 ** (ages / (days * DAY)) for days, name in SALES_COLUMNS.items()}
        if not with_neighbours:
            return _summed(rows, None)
        # A pair is dated at its later sale.
        later = np.repeat(np.arange(len(items)), self.earlier[part])
        earlier = later - 1 - place_in_run(later)
        others = self.item[part.start + earlier]
        # So an item also gains neighbours at a refresh in which it had no sale.
        unsold = np.flatnonzero((earlier < 0) | (refresh[earlier.clip(0)] != refresh[later]))
        earlier[unsold] = len(items) + np.arange(len(unsold))
        added: dict[str, NDArray] = {
            name: rows[name][later[unsold]] for name in ("refresh", "as_of")
        }
        added |= {"item": others[unsold], "first_sale": np.full(len(unsold), NEVER)}
        for name, values in rows.items():
            rows[name] = np.append(values, added.get(name, np.zeros(len(unsold), values.dtype)))
        weights = (0.5 ** (ages / cooccurrence.HALF_LIFE))[later]
        pairs = np.append(later, earlier), np.append(others, items[later]), np.tile(weights, 2)
        return _summed(rows, pairs)


def add_up(statistics: pa.Table, with_neighbours: bool) -> pa.Table:
    """Combine the rows of STATISTICS that have the same refresh and item."""
    rows = {
        name: statistics[name].to_numpy() for name in ("item", "users", *SALES_COLUMNS.values())
    }
    rows |= {name: to_micros(statistics[name]) for name in ("refresh", "as_of", "first_sale")}
    rows["first_sale"] = np.where(rows["users"], rows["first_sale"], NEVER)
    if not with_neighbours:
        return _summed(rows, None)
    others, weights = (Ragged.from_arrow(statistics[name]) for name in ("neighbours", "weights"))
    return _summed(rows, (others.owners, others.values, weights.values))


def _summed(rows: dict[str, NDArray], pairs: tuple[NDArray, NDArray, NDArray] | None) -> pa.Table:
    """Add up rows by refresh and item. A pair is a row, another item and a weight."""
    _, refreshes = np.unique(rows["refresh"], return_inverse=True)
    _, firsts, groups = np.unique(paired(refreshes, rows["item"]), True, True)
    size = len(firsts)
    columns = {field.name: pa.nulls(size, field.type) for field in STATISTICS}
    columns |= {name: rows[name][firsts] for name in ("refresh", "as_of", "item")}
    columns |= {name: np.bincount(groups, rows[name], size) for name in SALES_COLUMNS.values()}
    columns["users"] = np.bincount(groups, rows["users"], size).astype(np.int64)
    first_sale = np.full(size, NEVER)
    np.minimum.at(first_sale, groups, rows["first_sale"])
    columns["first_sale"] = pa.array(first_sale, schemas.TIME, mask=first_sale == NEVER)
    if pairs:
        owners, others, weights = pairs
        cells, shape = (groups.astype(np.int32)[owners], others), (size, others.max(initial=0) + 1)
        matrix = sparse.coo_array((weights, cells), shape).tocsr()
        columns["neighbours"] = as_lists(Ragged(matrix.indices, matrix.indptr))
        columns["weights"] = as_lists(Ragged(matrix.data, matrix.indptr))
    return pa.table(columns, schema=STATISTICS)


def event_counts(shard: UserShard, schedule: Schedule, cut: int) -> pa.Table:
    """Rows of EVENT_COUNTS. The periods before that of the cut, which has no query, are one."""
    events, guests = shard.events, shard.guest_sales
    periods = schedule.last(np.append(events.time, guests.time).clip(cut - schedule.period))
    rows = pa.table({"item": np.append(events.item, guests.item), "period": periods})
    counts = rows.group_by(["item", "period"], use_threads=False).aggregate([([], "count_all")])
    return counts.rename_columns(EVENT_COUNTS.names)


def with_sales_so_far(
    queries: pa.Table, counts: pa.Table, schedule: Schedule, cut: int
) -> pa.Table:
    """Add the events of each query's item before the last refresh, and the weeks since the cut."""
    counts = counts.sort_by([("item", "ascending"), ("period", "ascending")])
    items, periods, events = (column.to_numpy() for column in counts.columns)
    asked, times = queries["item"].to_numpy(), to_micros(queries["timestamp"])
    starts, ends = np.searchsorted(items, asked), np.searchsorted(items, asked, "right")
    ends = search_between(periods, starts, ends, schedule.last(times))
    so_far = np.append(0, events.cumsum())
    queries = queries.append_column("sales", pa.array(so_far[ends] - so_far[starts]))
    return queries.append_column("week", pa.array((times - cut) // (7 * DAY)))
