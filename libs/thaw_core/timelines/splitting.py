"""What one cut in time makes of a shard: training sequences, queries, and their histories."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data import schemas
from thaw_core.data.keys import keyed, uniform
from thaw_core.data.ragged import Ragged
from thaw_core.io import count_rows
from thaw_core.settings import Split
from thaw_core.timelines.events import Timelines, UserShard, chunks, opens_run, place_in_run
from thaw_core.timelines.histories import RowSpans, as_lists, moment_rows, seen_rows
from thaw_core.timelines.popularity import MAX_REPEATS, Clock

CALIBRATION_USERS = 2000
REASONS = (
    count_rows.NOT_A_TARGET,
    count_rows.NO_HISTORY,
    count_rows.REPEAT,
    count_rows.NOT_SAMPLED,
)
"""Why a test event is no query. The first that applies is given."""
_QUERY = -1
COUNTS = (
    count_rows.CUT,
    count_rows.TRAINING_EVENTS,
    count_rows.TRAINING_QUERIES,
    count_rows.WARM_ITEMS,
    count_rows.COLD_ITEMS,
    count_rows.TEST_EVENTS,
    count_rows.WARM_QUERIES,
    count_rows.COLD_QUERIES,
    count_rows.EARLY_QUERIES,
    *(count_rows.NO_QUERY + reason for reason in REASONS),
)
"""The rows of a split's `counts` table."""


def on_items(shard: UserShard, is_kept: NDArray[np.bool_]) -> UserShard:
    """The shard for a catalog of only these items, which keep their order."""
    numbers = is_kept.cumsum(dtype=np.int32) - 1

    def kept(rows: Timelines) -> Timelines:
        return replace(rows, item=numbers[rows.item])[is_kept[rows.item]]

    return replace(
        shard, events=kept(shard.events), hidden=kept(shard.hidden), guests=kept(shard.guests)
    )


def with_few_repeats(rows: Timelines) -> Timelines:
    """Keep the first MAX_REPEATS of a user's rows on an item."""
    return rows[rows.repeats() < MAX_REPEATS]


@dataclass(frozen=True)
class SplitRules:
    """What the whole log decides. The arrays have a value for each item."""

    settings: Split
    seed: int
    cut: int
    clock: Clock
    item_ids: pa.Array
    launches: NDArray[np.int64]
    is_cold: NDArray[np.bool_]
    limits_repeats: bool
    """Whether only a user's first few queries on an item are asked, so that a bot counts little."""


@dataclass(frozen=True)
class LastActive:
    """The users of the calibration sample: those whose last training events are the latest."""

    times: NDArray[np.int64]
    keys: NDArray[np.int64]

    def __add__(self, other: Self) -> Self:
        times, keys = np.append(self.times, other.times), np.append(self.keys, other.keys)
        return type(self)(times, keys).first()

    def first(self) -> Self:
        kept = np.lexsort((self.keys, -self.times))[:CALIBRATION_USERS]
        return type(self)(self.times[kept], self.keys[kept])


@dataclass(frozen=True)
class ShardSplit:
    """One shard's part of each table of a split."""

    shard: UserShard
    rules: SplitRules

    @cached_property
    def _train(self) -> Timelines:
        return self.shard.events.before(self.rules.cut)

    @cached_property
    def _is_tested(self) -> NDArray[np.bool_]:
        return self.shard.events.time >= self.rules.cut

    @cached_property
    def _has_history(self) -> NDArray[np.bool_]:
        events = self.shard.events
        return place_in_run(events.user) > place_in_run(events.user, events.time)

    @cached_property
    def _seen(self) -> Timelines:
        """The rows that take an item out of the ranking."""
        return self.shard.hidden[:0] if self.rules.settings.allow_repeats else seen_rows(self.shard)

    @cached_property
    def _tested(self) -> tuple[Timelines, NDArray[np.int64]]:
        """The events from the cut on, and for each its position in REASONS, or _QUERY."""
        rows, rules = self.shard.events[self._is_tested], self.rules
        is_sampled = uniform(keyed(rules.seed, "user", self.shard.user_ids)) < (
            rules.settings.user_share
        )
        applies = [
            ~rows.is_target,
            ~self._has_history[self._is_tested],
            self._seen.times_of(rows.user, rows.item) < rows.time,
            ~is_sampled[rows.user],
        ]
        return rows, np.select(applies, list(range(len(REASONS))), _QUERY)

    @cached_property
    def _queries(self) -> Timelines:
        rows, reasons = self._tested
        queries = rows[reasons == _QUERY]
        return with_few_repeats(queries) if self.rules.limits_repeats else queries

    def counts(self) -> Counter[str]:
        rows, reasons = self._tested
        is_query, is_cold = reasons == _QUERY, self.rules.is_cold[rows.item]
        is_asked = self._has_history & self.shard.events.is_target
        counted = {
            count_rows.TRAINING_EVENTS: ~self._is_tested,
            count_rows.TRAINING_QUERIES: ~self._is_tested & is_asked,
            count_rows.TEST_EVENTS: self._is_tested,
            count_rows.WARM_QUERIES: is_query & ~is_cold,
            count_rows.COLD_QUERIES: is_query & is_cold,
            count_rows.EARLY_QUERIES: is_query & (rows.time < self.rules.launches[rows.item]),
            **{count_rows.NO_QUERY + name: reasons == n for n, name in enumerate(REASONS)},
        }
        return Counter({name: int(marks.sum()) for name, marks in counted.items()})

    def queries(self) -> pa.Table:
        return self._query_rows(self._queries)

    def non_queries(self) -> pa.Table:
        rows, reasons = self._tested
        names = pa.array(REASONS).take(reasons[reasons != _QUERY])
        return self._query_rows(rows[reasons != _QUERY]).append_column("reason", names)

    def _query_rows(self, rows: Timelines) -> pa.Table:
        columns = {
            "item": rows.item,
            "item_id": self.rules.item_ids.take(rows.item),
            "user_id": self.shard.user_ids.take(rows.user),
            "timestamp": rows.time,
            "is_return": pa.nulls(len(rows), pa.bool_()),
            "is_cold": self.rules.is_cold[rows.item],
            "is_before_launch": rows.time < self.rules.launches[rows.item],
        }
        return pa.table(columns, schema=schemas.QUERIES)

    def moments(self) -> Iterator[pa.Table]:
        """A row for each user and time with a query."""
        events, queries = self.shard.events, self._queries
        starts = np.flatnonzero(opens_run(queries.user, queries.time))
        users, times = queries.user[starts], queries.time[starts]
        targets = RowSpans(starts, np.append(starts[1:], len(queries)))
        history = RowSpans.before(events, users, times).latest(self.rules.settings.max_history)
        seen = RowSpans.since_previous(self._seen, users, times)
        for part in chunks(len(starts)):
            yield moment_rows(
                self.shard.user_ids.take(users[part]),
                times[part],
                history[part].of(events.item),
                seen[part].of(self._seen.item),
                self.rules.seed,
                targets[part].of(queries.item),
            )

    @cached_property
    def _probe_keys(self) -> NDArray[np.int64]:
        return keyed(self.rules.seed, "probe", self.shard.user_ids)

    def last_active(self) -> LastActive:
        last = self._train[np.roll(opens_run(self._train.user), -1)]
        return LastActive(last.time, self._probe_keys[last.user]).first()

    def calibration_sample(self, chosen: LastActive) -> Iterator[pa.Table]:
        """The chosen users' histories as of the cut. With no cold item there is no sample.

        Each is dated at the launch of some cold item, so that the sample sees as many launched
        items as the test queries will.
        """
        rules, train = self.rules, self._train
        if len(launches := rules.launches[rules.is_cold]):
            users = self.shard.users[np.isin(self._probe_keys, chosen.keys)]
            seen = train[train.is_seen & (not rules.settings.allow_repeats)]
            yield moment_rows(
                self.shard.user_ids.take(users),
                np.maximum(rules.cut, launches[self._probe_keys[users] % len(launches)]),
                RowSpans.before(train, users).latest(rules.settings.max_history).of(train.item),
                RowSpans.before(seen, users).of(seen.item),
                rules.seed,
                is_probe=True,
            )

    def sequences(self) -> pa.Table:
        """Each user's training events in pieces, each event with the one before it."""
        rules, length = self.rules, self.rules.settings.max_history
        latest_first = self._train.shuffled(self.shard.user_ids, rules.item_ids, rules.seed)[::-1]
        is_kept = np.empty(len(latest_first), bool)
        for role in (latest_first.is_target, ~latest_first.is_target):
            is_kept[role] = latest_first[role].repeats() < MAX_REPEATS
        rows = latest_first[is_kept][::-1]
        pieces = place_in_run(rows.user[::-1])[::-1] // length
        starts = np.flatnonzero(opens_run(rows.user, pieces))
        user_ids = self.shard.user_ids.take(rows.user[starts])
        steps = {
            "items": rows.item,
            "previous": np.where(opens_run(rows.user), -1, np.roll(rows.item, 1)),
            "ages": rules.clock.age(rows.time).astype(np.float32),
            "are_targets": rows.is_target,
        }
        offsets = np.append(starts, len(rows))
        columns = {name: as_lists(Ragged(values, offsets)) for name, values in steps.items()}
        keys = keyed(rules.seed, "sequence", user_ids, pieces[starts])
        return pa.table({"key": keys, "user_id": user_ids} | columns, schema=schemas.SEQUENCES)
