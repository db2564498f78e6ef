"""The array logic of the per-user stages, against brute force on logs full of ties and repeats."""

from collections import Counter
from datetime import timedelta
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from protocol import queries_of

from thaw_core.data.schemas import SALES_COLUMNS, TIME
from thaw_core.data.times import DAY, as_micros
from thaw_core.nightly import cooccurrence
from thaw_core.settings import Split
from thaw_core.timelines import sales
from thaw_core.timelines.events import UserShard, numbered
from thaw_core.timelines.histories import LatestHistories, replayed_requests
from thaw_core.timelines.popularity import Clock
from thaw_core.timelines.splitting import ShardSplit, SplitRules
from thaw_core.timelines.times import TimeHistogram, TimeSummary, value_at

ITEMS, CUT = pa.array(map(str, range(16))), 4 * DAY + 5
DAILY = sales.Schedule(timedelta(1))
_times = st.integers(-2, 20).map(lambda n: n * DAY // 2)
logs = st.sets(st.tuples(st.sampled_from("uvw"), st.integers(0, 15), _times), max_size=60)
some = settings(max_examples=30, deadline=None)


def shard_of(**parts):
    schema = pa.schema({"user_id": pa.string(), "item_id": pa.string(), "timestamp": TIME})

    def table(events):
        columns = [[row[0] for row in events], [str(row[1]) for row in events]]
        rows = pa.table([*columns, [row[2] for row in events]], schema=schema)
        for flag in ("is_target", "is_seen"):
            rows = rows.append_column(flag, pa.repeat(True, len(rows)))
        return numbered(rows, ITEMS)

    return UserShard.of({name: table(list(events)) for name, events in parts.items()}, seed=0)


def split_of(log, **chosen):
    cold = ~np.isin(range(len(ITEMS)), [item for _, item, time in log if time < CUT])
    launches = np.zeros(len(ITEMS), np.int64)
    rules = SplitRules(Split(**chosen), 0, CUT, Clock(CUT, DAY), ITEMS, launches, cold, False)
    return ShardSplit(shard_of(events=log), rules)


def rows_in(tables):
    return [row for table in tables for row in table.to_pylist()]


def earlier(log, user, end):
    return sorted((time, item) for who, item, time in log if who == user and time < end)


@some
@given(logs, st.booleans())
def test_queries_follow_the_protocol(log, allow_repeats):
    split = split_of(log, allow_repeats=allow_repeats)
    found = [
        (row["user_id"], as_micros(row["timestamp"]), row["item"], row["is_cold"])
        for row in split.queries().to_pylist()
    ]
    assert sorted(found) == sorted(query[:4] for query in queries_of(log, CUT, allow_repeats))
    assert len(found) + len(split.non_queries()) == split.counts()["test events"]


@some
@given(logs)
def test_a_users_requests_add_up_to_all_that_came_before_each(log):
    split = split_of(log, max_history=3)
    asked = [(user, item, time) for user, time, item, *_ in queries_of(log, CUT)]
    requests = rows_in(replayed_requests(shard_of(events=log, queries=asked), split.moments()))
    assert sum(len(row["targets"]) for row in requests) == len(asked)
    events, seen = {user: [] for user in "uvw"}, {user: set() for user in "uvw"}
    for row in requests:
        user = row["user_id"]
        events[user] += zip(row["new_times"], row["new_items"], strict=True)
        seen[user] |= set(row["newly_seen"])
        assert events[user] == earlier(log, user, as_micros(row["timestamp"]))
        assert row["history"] == [item for _, item in events[user][-3:]]
        assert seen[user] == {item for _, item in events[user]}


@some
@given(logs, logs)
def test_tonight_every_user_has_a_request_or_is_cold(log, hidden):
    histories = LatestHistories.of(shard_of(events=log, hidden=hidden), Split())
    warm, cold = rows_in(histories.requests(99 * DAY, 0)), histories.cold_users().to_pylist()
    assert sorted(row["user_id"] for row in warm) == sorted({row[0] for row in log})
    assert {row["user_id"]: row["newly_seen"] for row in warm + cold} == {
        user: sorted({item for who, item, _ in log | hidden if who == user})
        for user, *_ in log | hidden
    }


@some
@given(logs)
def test_sequences_hold_the_latest_five_training_events_on_each_item(log):
    pieces = split_of(log, max_history=3).sequences().to_pylist()
    trained = Counter((row["user_id"], item) for row in pieces for item in row["items"])
    events = Counter(row[:2] for row in log if row[2] < CUT)
    assert trained == {pair: min(count, 5) for pair, count in events.items()}
    assert all(row["items"][:-1] == row["previous"][1:] for row in pieces)
    assert len({row["key"] for row in pieces}) == len(pieces)


@some
@given(logs.filter(len), st.integers(1, 30))
def test_statistics_add_up_over_shards_and_chunks(log, chunk):
    refreshes, expected, partial = sales.Refreshes(DAILY, CUT, 5 * DAY, CUT), Counter(), []
    for user in "uvw":
        sold = sales.ShardSales.of(shard_of(events=[e for e in log if e[0] == user]), ITEMS, 0)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sales, "CHUNK_SALES", chunk)
            partial += sold.statistics(refreshes, with_neighbours=True)
        firsts = {item: time for time, item in earlier(log, user, 99 * DAY)[::-1]}
        assert dict(zip(sold.item, sold.time, strict=True)) == firsts
        for n, (item, time) in enumerate(zip(sold.item, sold.time, strict=True)):
            as_of = 5 * DAY if time < CUT else (time // DAY + 1) * DAY
            refresh, age = CUT if time < CUT else as_of, as_of - time
            expected[refresh, item, "users"] += 1
            expected[refresh, item, "week"] += 0.5 ** (age / (7 * DAY))
            for other in sold.item[max(0, n - cooccurrence.WINDOW) : n]:
                for pair in ((item, other), (other, item)):
                    expected[refresh, *pair] += 0.5 ** (age / cooccurrence.HALF_LIFE)
    found = {}
    for row in sales.add_up(pa.concat_tables(partial), with_neighbours=True).to_pylist():
        values = dict(zip(row["neighbours"], row["weights"], strict=True))
        assert list(values) == sorted(values)
        assert (row["first_sale"] is None) == (row["users"] == 0)
        values |= {"users": row["users"], "week": row[SALES_COLUMNS[7]]} if row["users"] else {}
        found |= {(as_micros(row["refresh"]), row["item"], k): v for k, v in values.items()}
    assert found == pytest.approx(dict(expected))


@some
@given(logs, logs)
def test_a_query_knows_its_items_events_before_the_last_refresh(log, guests):
    counts = sales.event_counts(shard_of(events=log, guests=guests), DAILY, CUT)
    for row in sales.with_sales_so_far(split_of(log).queries(), counts, DAILY, CUT).to_pylist():
        refresh = as_micros(row["timestamp"]) // DAY * DAY
        events = [e for e in [*log, *guests] if e[1] == row["item"] and e[2] < refresh]
        assert row["sales"] == len(events)


@some
@given(st.lists(st.integers(-(10**17), 10**17) | st.integers(0, 3), min_size=1), st.data())
def test_histograms_of_shards_find_the_exact_value_at_an_index(values, data):
    index = data.draw(st.integers(0, len(values) - 1))
    shards = np.array_split(np.array(values), 3)
    span = reduce(add, map(TimeSummary.of, shards))

    def histogram(first, last):
        return reduce(add, (TimeHistogram.of(shard, first, last) for shard in shards))

    assert value_at(index, span.first, span.last, histogram) == sorted(values)[index]


def test_a_few_future_times_are_wrong_and_many_are_the_logs_own():
    times = np.arange(100)
    assert TimeSummary.of(times, now=89).doubted == [89, 88, 87]
    assert TimeSummary.of(times, now=10).doubted == [99, 98, 97]
