"""Split: one cut in time gives the training events, the warm and cold items, and the queries.

A validation split applies the same protocol to the main split's training events.
A final split, for serving, trains on every event and has no query.
"""

from datetime import UTC, datetime
from itertools import chain

import numpy as np
from pyspark import RDD
from pyspark.sql import SparkSession

from thaw_core.data.arrays import to_micros
from thaw_core.data.times import as_datetime, as_micros
from thaw_core.errors import InputError
from thaw_core.io import count_rows
from thaw_core.stages.specs.preparing import SplitTask
from thaw_core.timelines.events import NEVER, UserShard
from thaw_core.timelines.popularity import Clock, ItemTotals, ItemVotes, are_runaways
from thaw_core.timelines.splitting import (
    COUNTS,
    LastActive,
    ShardSplit,
    SplitRules,
    on_items,
    with_few_repeats,
)
from thaw_core.timelines.times import TimeSummary
from thaw_jobs import exchange
from thaw_jobs.catalog import NumberedItems
from thaw_jobs.exchange import kept, total
from thaw_jobs.shards import by_user, value_at

TRAIN_TENTHS = 7


def run(spark: SparkSession, task: SplitTask) -> None:
    params, outputs = task.params, task.outputs
    items, shards = read_log(spark, task)
    size = len(items.values)
    cut = find_cut(shards, params, size)
    end = NEVER if params.kind == "final" else cut
    votes = kept(
        shards.map(lambda s: ItemVotes.of(s.events.before(end), s.guest_sales.before(end)))
    )
    # It depends on the training events alone, so a fit at the cut trains the backtest's model.
    clock = find_clock(votes, size) or Clock(cut, 1)
    totals = total(votes.map(lambda some: ItemTotals.of(some, clock, size)))
    rules = SplitRules(
        settings=params.split,
        seed=params.seed,
        cut=cut,
        clock=clock,
        item_ids=items.ids,
        launches=to_micros(items.values["launched_at"]),
        is_cold=totals.is_cold,
        limits_repeats=params.kind == "serving validation",
    )
    splits = shards.map(lambda shard: ShardSplit(shard, rules))
    counted, last_active = total(splits.map(lambda split: (split.counts(), split.last_active())))
    cold = int(totals.is_cold.sum())
    counted.update({count_rows.CUT: cut, count_rows.WARM_ITEMS: size - cold})
    counted.update({count_rows.COLD_ITEMS: cold})
    counts = {name: counted[name] for name in COUNTS}
    if params.kind == "test":
        refuse_if_empty(counts)
    items.write(outputs.catalog, totals.columns(clock))
    write_splits(splits, last_active, outputs)
    outputs.counts.write_counts(counts)


def read_log(spark: SparkSession, task: SplitTask) -> tuple[NumberedItems, RDD[UserShard]]:
    """To avoid leakage, validation drops the items with no event or launch before its end."""
    log, seed = task.inputs, task.params.seed
    items = NumberedItems.read(log.items, seed, "launched_at")
    end = log.served.read_counts()[count_rows.CUT] if log.served else NEVER
    tables = {"events": log.interactions, "hidden": log.hidden, "guests": log.guest_events}
    shards = kept(by_user(spark, tables, items.ids, seed, end))
    if not log.served:
        return items, shards
    launches, size = items.values["launched_at"], len(items.values)
    sold = shards.map(lambda s: np.bincount(np.append(s.events.item, s.guests.item), None, size))
    is_known = (total(sold) > 0) | (to_micros(launches) < end) & launches.is_valid().to_numpy()
    return items.where(is_known), shards.map(lambda shard: on_items(shard, is_known))


def find_cut(shards: RDD[UserShard], params: SplitTask.Params, size: int) -> int:
    """The cut, in microseconds.

    A backtest's protocol counts every event. The validation of a fit counts neither a bot's many
    repeats nor the events on a runaway item.
    """
    if params.kind == "test" and params.split.cut:
        return as_micros(params.split.cut)
    events = shards.map(lambda shard: shard.events)
    if params.kind == "serving validation":
        few = events.map(with_few_repeats)
        is_runaway = are_runaways(total(few.map(lambda rows: np.bincount(rows.item, None, size))))
        events = few.map(lambda rows: rows[~is_runaway[rows.item]])
    times = kept(events.map(lambda rows: rows.time))
    span = total(times.map(TimeSummary.of))
    if params.kind == "final" or not span.count:
        return span.last + 1
    return value_at(times, TRAIN_TENTHS * span.count // 10, span.first, span.last)


def find_clock(votes: RDD[ItemVotes], size: int) -> Clock | None:
    """The present is the log's end, less a few votes: a wrong date would age all others."""
    now = as_micros(datetime.now(UTC))
    span, of_items = total(
        votes.map(lambda some: (TimeSummary.of(some.time, now), np.bincount(some.item, None, size)))
    )
    if not span.count:
        return None
    present, is_usual = span.doubted[-1] + 1, ~are_runaways(of_items)
    times = votes.map(lambda some: some.time[is_usual[some.item]])
    median = value_at(times, int(of_items[is_usual].sum()) // 2, span.first, span.last)
    return Clock(present, max(1, present - median))


def write_splits(splits: RDD[ShardSplit], chosen: LastActive, outputs: SplitTask.Outputs) -> None:
    exchange.write(
        splits,
        {
            outputs.queries: lambda split: [split.queries()],
            outputs.non_queries: lambda split: [split.non_queries()],
            outputs.moments: lambda split: chain(split.moments(), split.calibration_sample(chosen)),
        },
    )
    # A trainer reads a range of keys at a time.
    count = splits.getNumPartitions()
    sequences = exchange.regroup(
        splits.map(ShardSplit.sequences),
        count,
        lambda rows: ((rows["key"].to_numpy() >> 32) + 2**31) * count >> 32,
    )
    exchange.write(sequences, {outputs.sequences: lambda rows: [rows.sort_by("key")]})


def refuse_if_empty(counts: dict[str, int]) -> None:
    when = as_datetime(counts[count_rows.CUT]).isoformat()
    if not counts[count_rows.TRAINING_EVENTS]:
        raise InputError(
            f"No event is before the cut at {when}, so there is nothing to train on: if most "
            "events have the same time, check the timestamp column; else set a later split.cut."
        )
    if not counts[count_rows.TEST_EVENTS]:
        raise InputError(f"No event is at or after the cut at {when}: set an earlier split.cut.")
    if not counts[count_rows.WARM_QUERIES] + counts[count_rows.COLD_QUERIES]:
        reasons = ", ".join(
            f"{name.removeprefix(count_rows.NO_QUERY)}: {n:,}"
            for name, n in counts.items()
            if name.startswith(count_rows.NO_QUERY) and n
        )
        raise InputError(
            f"No event after the cut at {when} is a query ({reasons}): give a log in which "
            "users return, or change split.cut, split.allow_repeats or split.user_share."
        )
