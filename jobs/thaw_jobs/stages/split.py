"""Split: one cut in time gives the training events, the warm and cold items, and the queries.

A validation split applies the same protocol to the main split's training events.
A final split, for serving, trains on every event and has no query.
"""

from datetime import UTC, datetime

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from thaw_core.data.times import as_datetime, as_micros
from thaw_core.errors import InputError
from thaw_core.io import count_rows
from thaw_core.settings import Split
from thaw_core.stages.specs.preparing import SplitTask
from thaw_jobs import delta
from thaw_jobs.catalog import (
    Clock,
    count_votes,
    make_catalog,
    ordinary_events,
    runaway_items,
    with_few_repeats,
)
from thaw_jobs.histories import calibration_sample, query_moments
from thaw_jobs.timeline import Span, in_order, keyed, time_at, uniform

TRAIN_TENTHS = 7


def run(spark: SparkSession, task: SplitTask) -> None:
    settings, seed = task.params.split, task.params.seed
    log = task.inputs
    events, hidden, guests, items = (
        delta.read(spark, table)
        for table in (log.interactions, log.hidden, log.guest_events, log.items)
    )
    kind = task.params.kind
    if task.inputs.served:
        end = F.timestamp_micros(F.lit(task.inputs.served.read_counts()[count_rows.CUT]))
        events, guests = (rows.where(F.col("timestamp") < end) for rows in (events, guests))
        items = items_known_by(items, events.select("item_id").union(guests.select("item_id")), end)
    events = events.cache()
    # A backtest's protocol counts every event.
    counted = ordinary_events(events).cache() if kind == "serving validation" else events
    micros = find_cut(counted, settings.cut if kind == "test" else None, kind == "final")
    cut = F.timestamp_micros(F.lit(micros))
    is_before = F.lit(True) if kind == "final" else F.col("timestamp") < cut
    votes = count_votes(events.where(is_before), guests.where(is_before)).cache()
    span = Span.of(votes, datetime.now(UTC))
    runaways = runaway_items(votes, span.count)
    # It depends on the training events alone, so a fit at the cut trains the backtest's model.
    clock = Clock.at_end(votes, span, runaways) if span.count else Clock(micros, 1)
    catalog = make_catalog(items, votes, clock, seed).cache()
    ordered = in_order(events, seed).join(catalog.select("item_id", "item"), "item_id").cache()
    train = ordered.where(F.col("timestamp") < cut)
    everything = with_hidden(ordered, hidden, catalog)
    tested = tested_events(everything, catalog, cut, settings, seed).cache()
    counts = {count_rows.CUT: micros} | count(train, tested, catalog)
    if kind == "test":
        refuse_if_empty(counts)
    queries = tested.where("reason is null")
    if kind == "serving validation":  # so that a bot barely affects validation's choices
        queries = with_few_repeats(queries, F.asc("timestamp"))
    asks = is_sampled(settings, seed)  # so that no other user's histories are built
    moments = query_moments(
        ordered.where(asks), everything.where(asks), queries, settings
    ).unionByName(calibration_sample(train, catalog, cut, settings, seed))
    delta.write(task.outputs.catalog, catalog)
    delta.write(
        task.outputs.sequences, sequences(train, clock, settings.max_history, seed), by="key"
    )
    delta.write(task.outputs.queries, queries.drop("reason"))
    delta.write(task.outputs.non_queries, tested.where("reason is not null"))
    # Workers read a range of `draw`, and with it whole users.
    moments = moments.withColumn("draw", uniform(keyed(seed, "draw", "user_id")))
    delta.write(task.outputs.moments, moments, by="draw")
    task.outputs.counts.write_counts(counts)


def items_known_by(items: DataFrame, events: DataFrame, end: Column) -> DataFrame:
    """Drop the items that have neither an event nor a launch before `end`, to avoid leakage."""
    sold = events.select("item_id", F.lit(True).alias("has_event")).distinct()
    known = F.col("has_event") | (F.col("launched_at") < end)
    return items.join(sold, "item_id", "left").where(known).drop("has_event")


def find_cut(events: DataFrame, given: datetime | None, is_final: bool) -> int:
    """The cut, in microseconds."""
    if given:
        return as_micros(given)
    micros = F.unix_micros("timestamp")
    total, first, last = events.agg(F.count("*"), F.min(micros), F.max(micros)).collect()[0]
    return last + 1 if is_final else time_at(events, TRAIN_TENTHS * total // 10, first, last)


def sequences(train: DataFrame, clock: Clock, length: int, seed: int) -> DataFrame:
    """Each user's training events in pieces of `length`, each event with the one before it."""
    user = Window.partitionBy("user_id")
    train = with_few_repeats(train, F.desc("position"), "is_target")
    from_end = F.row_number().over(user.orderBy(F.desc("position"))) - 1
    step = F.struct(
        "position",
        "item",
        F.lag("item", default=-1).over(user.orderBy("position")).alias("previous"),
        clock.age().cast("float").alias("age"),
        "is_target",
    )
    return (
        train.select("user_id", F.floor(from_end / length).alias("piece"), step.alias("step"))
        .groupBy("user_id", "piece")
        .agg(F.sort_array(F.collect_list("step")).alias("steps"))
        .select(
            keyed(seed, "sequence", "user_id", "piece").alias("key"),
            "user_id",
            F.col("steps.item").alias("items"),
            F.col("steps.previous").alias("previous"),
            F.col("steps.age").alias("ages"),
            F.col("steps.is_target").alias("are_targets"),
        )
    )


def with_hidden(ordered: DataFrame, hidden: DataFrame, catalog: DataFrame) -> DataFrame:
    """Add the rows that only make an item seen. They have no `position`."""
    rows = hidden.join(catalog.select("item_id", "item"), "item_id")
    return ordered.unionByName(rows.withColumn("is_seen", F.lit(True)), allowMissingColumns=True)


def is_sampled(settings: Split, seed: int) -> Column:
    return uniform(keyed(seed, "user", "user_id")) < settings.user_share


def tested_events(
    everything: DataFrame, catalog: DataFrame, cut: Column, settings: Split, seed: int
) -> DataFrame:
    """Each event from the cut on, with the `reason` why it is no query, or null."""
    time, is_event = F.col("timestamp"), F.col("position").isNotNull()
    start = F.min(F.when(is_event, time)).over(Window.partitionBy("user_id"))
    is_repeat = (
        F.min(F.when(F.col("is_seen"), time)).over(Window.partitionBy("user_id", "item")) < time
    )
    reason = (
        F.when(~F.col("is_target"), count_rows.NOT_A_TARGET)
        .when(start == time, count_rows.NO_HISTORY)
        .when(is_repeat & F.lit(not settings.allow_repeats), count_rows.REPEAT)
        .when(~is_sampled(settings, seed), count_rows.NOT_SAMPLED)
    )
    return (
        everything.withColumn("reason", reason)
        .where(is_event & (time >= cut))
        .join(catalog.select("item", "is_cold", "launched_at"), "item")
        .withColumn("is_before_launch", F.coalesce(time < F.col("launched_at"), F.lit(False)))
        .drop("position", "launched_at", "is_target", "is_seen")
    )


def count(train: DataFrame, tested: DataFrame, catalog: DataFrame) -> dict[str, int]:
    is_cold, is_query = F.col("is_cold"), F.col("reason").isNull()
    of_events = {
        count_rows.TEST_EVENTS: F.lit(True),
        count_rows.WARM_QUERIES: is_query & ~is_cold,
        count_rows.COLD_QUERIES: is_query & is_cold,
        count_rows.EARLY_QUERIES: is_query & F.col("is_before_launch"),
        **{
            count_rows.NO_QUERY + reason: F.col("reason") == reason
            for reason in (
                count_rows.NOT_A_TARGET,
                count_rows.NO_HISTORY,
                count_rows.REPEAT,
                count_rows.NOT_SAMPLED,
            )
        },
    }
    counts: dict[str, int] = {}
    of_training = {
        count_rows.TRAINING_EVENTS: F.lit(True),
        count_rows.TRAINING_QUERIES: F.expr("asks and is_target"),
    }
    has_history = F.col("timestamp") > F.min("timestamp").over(Window.partitionBy("user_id"))
    for rows, conditions in (
        (train.withColumn("asks", has_history), of_training),
        (catalog, {count_rows.WARM_ITEMS: ~is_cold, count_rows.COLD_ITEMS: is_cold}),
        (tested, of_events),
    ):
        totals = rows.agg(*(F.count_if(test).alias(name) for name, test in conditions.items()))
        counts |= totals.collect()[0].asDict()
    return counts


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
