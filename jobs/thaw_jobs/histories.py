"""Users' histories at the moments when a list is asked for.

A row has the latest events, which a model reads, and `newly_seen`: the items that joined the
history since the user's previous row. Whole histories would grow with the square of their length.
"""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from thaw_core.settings import Split
from thaw_jobs.timeline import keyed, with_history

CALIBRATION_USERS = 2000
EVENT_ORDER = ("timestamp", "item")
"""Of a history. Within a moment it is catalog order: a seeded hash, which the loader knows too."""


def at_next_request(events: DataFrame, requests: DataFrame) -> DataFrame:
    """Date each event at its user's first request after it. Its own time becomes `event_time`."""
    moment = ["user_id", "timestamp"]
    asked = requests.select(*moment, F.col("timestamp").alias("asked_at")).distinct()
    later = (
        Window.partitionBy("user_id")
        .orderBy(F.unix_micros("timestamp").desc())
        .rangeBetween(Window.unboundedPreceding, -1)
    )
    return (
        events.join(asked, moment, "left")
        .withColumns({"event_time": F.col("timestamp"), "timestamp": F.min("asked_at").over(later)})
        .where("timestamp is not null")
    )


def sorted_events(time: str = "timestamp", is_event: Column | None = None) -> Column:
    """Collect a group's events in EVENT_ORDER, as structs of `time` in microseconds and `item`."""
    event = F.struct(F.unix_micros(time).alias("time"), "item")
    return F.sort_array(F.collect_list(event if is_event is None else F.when(is_event, event)))


def latest(values: Column, count: int) -> Column:
    return F.reverse(F.slice(F.reverse(values), 1, count))


def query_moments(
    ordered: DataFrame, everything: DataFrame, queries: DataFrame, settings: Split
) -> DataFrame:
    """A row for each user and time with a query.

    `ordered` has the events, and `everything` also the rows that only make an item seen.
    """
    moment = ["user_id", "timestamp"]
    newly_seen = (
        at_next_request(everything, queries).groupBy(moment).agg(seen_items(settings.allow_repeats))
    )
    position = F.row_number().over(Window.partitionBy("user_id").orderBy(*EVENT_ORDER))
    histories = with_history(ordered.withColumn("position", position), "item", settings.max_history)
    targets = queries.groupBy(moment).agg(F.sort_array(F.collect_list("item")).alias("targets"))
    return (
        histories.join(newly_seen, moment)
        .join(targets, moment)
        .withColumn("is_probe", F.lit(False))
    )


def calibration_sample(
    train: DataFrame, catalog: DataFrame, cut: Column, settings: Split, seed: int
) -> DataFrame:
    """The calibration sample: histories as of the cut, of the users who were last active.

    Each is dated at the launch of some cold item, so that the sample sees as many launched items
    as the test queries will.
    """
    key = keyed(seed, "probe", "user_id")
    users = train.groupBy("user_id").agg(F.max("timestamp").alias("last"))
    users = users.orderBy(F.desc("last"), key).limit(CALIBRATION_USERS)
    launches = catalog.where("is_cold").select(
        (F.row_number().over(Window.orderBy("item")) - 1).alias("draw"), "launched_at"
    )
    history = latest(sorted_events()["item"], settings.max_history)
    return (
        train.join(users, "user_id", "semi")
        .groupBy("user_id")
        .agg(history.alias("history"), seen_items(settings.allow_repeats))
        .withColumn("draw", F.pmod(key, F.lit(max(1, launches.count()))))
        .join(launches, "draw")
        .withColumns({"timestamp": F.greatest(cut, "launched_at"), "is_probe": F.lit(True)})
        .withColumn("targets", F.array().cast("array<int>"))
        .drop("draw", "launched_at")
    )


def seen_items(is_empty: bool = False) -> Column:
    left_out = F.when(F.col("is_seen") & F.lit(not is_empty), F.col("item"))
    return F.sort_array(F.collect_set(left_out)).alias("newly_seen")
