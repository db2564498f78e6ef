"""Split: one cut in time gives the training events, the warm and cold items, and the queries.

A validation split is the same again, on the training events of the split that it serves.
A final split, for serving, trains on every event and has no query.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.settings import Split
from thaw_core.tasks import Task
from thaw_jobs import delta
from thaw_jobs.moments import probes, query_moments
from thaw_jobs.timeline import in_order, keyed, time_at, uniform

TRAIN_TENTHS = 7
RECENT_HALF_LIFE = 1 / 16
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Cut:
    micros: int
    train_events: int
    median_age: int
    """Of a training event. Ages are measured in this unit, so they suit a log of any span."""

    @property
    def time(self) -> Column:
        return F.timestamp_micros(F.lit(self.micros))

    @property
    def age(self) -> Column:
        return (self.micros - F.unix_micros("timestamp")) / self.median_age


def run(spark: SparkSession, task: Task) -> None:
    settings, seed = Split(**task.params["split"]), task.params["seed"]
    events, hidden, items = (
        delta.read(spark, task, name) for name in ("interactions", "hidden", "items")
    )
    is_validation, is_final = "served" in task.inputs, task.params.get("is_final", False)
    if is_validation:
        end = F.timestamp_micros(F.lit(tables.read_counts(task.inputs["served"])["cut"]))
        events = events.where(F.col("timestamp") < end)
        items = items_known_by(items, events, end)
    events = events.cache()
    cut = find_cut(events, None if is_validation else settings.cut, is_final)
    catalog = make_catalog(items, events, cut, seed).cache()
    ordered = in_order(events, seed).join(catalog.select("item_id", "item"), "item_id").cache()
    train = ordered.where(F.col("timestamp") < cut.time)
    everything = with_hidden(ordered, hidden, catalog)
    tested = tested_events(everything, catalog, cut, settings, seed).cache()
    counts = count(train, tested, catalog, cut)
    if not is_validation and not is_final:
        refuse_if_empty(counts)
    queries = tested.where("reason is null")
    asks = is_sampled(settings, seed)  # so that no other user's histories are built
    moments = query_moments(
        ordered.where(asks), everything.where(asks), queries, settings
    ).unionByName(probes(train, catalog, cut.time, settings, seed))
    delta.write(task, "catalog", catalog)
    delta.write(task, "sequences", sequences(train, cut, settings.max_history, seed), by="key")
    delta.write(task, "queries", queries.drop("reason"))
    delta.write(task, "non_queries", tested.where("reason is not null"))
    # Workers read a range of `draw`, and with it whole users.
    moments = moments.withColumn("draw", uniform(keyed(seed, "draw", "user_id")))
    delta.write(task, "moments", moments, by="draw")
    tables.write_counts(task, "counts", counts)


def items_known_by(items: DataFrame, events: DataFrame, end: Column) -> DataFrame:
    """Items with an event or a launch before `end`. Of others only later events could tell."""
    sold = events.select("item_id", F.lit(True).alias("has_event")).distinct()
    known = F.col("has_event") | (F.col("launched_at") < end)
    return items.join(sold, "item_id", "left").where(known).drop("has_event")


def find_cut(events: DataFrame, given: datetime | None, is_final: bool) -> Cut:
    micros = F.unix_micros("timestamp")
    total, first, last = events.agg(F.count("*"), F.min(micros), F.max(micros)).collect()[0]
    if is_final:
        cut = last + 1
    elif given:
        cut = (given - _EPOCH) // timedelta(microseconds=1)
    else:
        cut = time_at(events, TRAIN_TENTHS * total // 10, first, last)
    before = events.where(micros < cut).count()
    median = time_at(events, before // 2, first, last) if before else cut - 1
    return Cut(cut, before, cut - median)


def make_catalog(items: DataFrame, events: DataFrame, cut: Cut, seed: int) -> DataFrame:
    """Every candidate, numbered in hash order, with its popularity as of the cut."""
    # Whole numbers add up to the same sum in any order.
    recent = F.sum(F.round(F.pow(0.5, cut.age / RECENT_HALF_LIFE) * 10**6).cast("long")) / 10**6
    sales = (
        events.where(F.col("timestamp") < cut.time)
        .groupBy("item_id")
        .agg(
            F.count("*").alias("events"), recent.alias("recent_events"), F.max(cut.age).alias("age")
        )
    )
    number = F.row_number().over(Window.orderBy(keyed(seed, "item", "item_id"), "item_id")) - 1
    return (
        items.join(sales, "item_id", "left")
        .fillna(0, ["events", "recent_events", "age"])
        .withColumns({"item": number, "is_cold": F.col("events") == 0})
    )


def sequences(train: DataFrame, cut: Cut, length: int, seed: int) -> DataFrame:
    """Each user's training events in pieces of `length`, each event with the one before it."""
    user = Window.partitionBy("user_id")
    from_end = F.max("position").over(user) - F.col("position")
    step = F.struct(
        "position",
        "item",
        F.lag("item", default=-1).over(user.orderBy("position")).alias("previous"),
        cut.age.cast("float").alias("age"),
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
    """Also the rows that only make an item seen. They have no `position`."""
    rows = hidden.join(catalog.select("item_id", "item"), "item_id")
    return ordered.unionByName(rows.withColumn("is_seen", F.lit(True)), allowMissingColumns=True)


def is_sampled(settings: Split, seed: int) -> Column:
    return uniform(keyed(seed, "user", "user_id")) < settings.user_share


def tested_events(
    everything: DataFrame, catalog: DataFrame, cut: Cut, settings: Split, seed: int
) -> DataFrame:
    """Each event from the cut on, with the `reason` why it is no query, or null."""
    time, is_event = F.col("timestamp"), F.col("position").isNotNull()
    start = F.min(F.when(is_event, time)).over(Window.partitionBy("user_id"))
    is_repeat = (
        F.min(F.when(F.col("is_seen"), time)).over(Window.partitionBy("user_id", "item")) < time
    )
    reason = (
        F.when(~F.col("is_target"), "not a target")
        .when(start == time, "no earlier event")
        .when(is_repeat & F.lit(not settings.allow_repeats), "repeat")
        .when(~is_sampled(settings, seed), "user not sampled")
    )
    return (
        everything.withColumn("reason", reason)
        .where(is_event & (time >= cut.time))
        .join(catalog.select("item", "is_cold", "launched_at"), "item")
        .withColumn("is_before_launch", F.coalesce(time < F.col("launched_at"), F.lit(False)))
        .drop("position", "launched_at", "is_target", "is_seen")
    )


def count(train: DataFrame, tested: DataFrame, catalog: DataFrame, cut: Cut) -> dict[str, int]:
    is_cold, is_query = F.col("is_cold"), F.col("reason").isNull()
    of_events = {
        "test events": F.lit(True),
        "warm queries": is_query & ~is_cold,
        "cold queries": is_query & is_cold,
        "queries before their item's launch": is_query & F.col("is_before_launch"),
        **{
            f"no query: {reason}": F.col("reason") == reason
            for reason in ("not a target", "no earlier event", "repeat", "user not sampled")
        },
    }
    counts = {"cut": cut.micros, "training events": cut.train_events}
    has_history = F.col("timestamp") > F.min("timestamp").over(Window.partitionBy("user_id"))
    for rows, conditions in (
        (train.withColumn("asks", has_history), {"training queries": F.expr("asks and is_target")}),
        (catalog, {"warm items": ~is_cold, "cold items": is_cold}),
        (tested, of_events),
    ):
        totals = rows.agg(*(F.count_if(test).alias(name) for name, test in conditions.items()))
        counts |= totals.collect()[0].asDict()
    return counts


def refuse_if_empty(counts: dict[str, int]) -> None:
    when = (_EPOCH + timedelta(microseconds=counts["cut"])).isoformat()
    if not counts["training events"]:
        raise InputError(
            f"No event is before the cut at {when}, so there is nothing to train on: if most "
            "events have the same time, check the timestamp column; else set a later split.cut."
        )
    if not counts["test events"]:
        raise InputError(f"No event is at or after the cut at {when}: set an earlier split.cut.")
    if not counts["warm queries"] + counts["cold queries"]:
        reasons = ", ".join(
            f"{name.removeprefix('no query: ')}: {n:,}"
            for name, n in counts.items()
            if name.startswith("no query") and n
        )
        raise InputError(
            f"No event after the cut at {when} is a query ({reasons}): give a log in which "
            "users return, or change split.cut, split.allow_repeats or split.user_share."
        )
