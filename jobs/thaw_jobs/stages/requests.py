"""Requests: today's catalog and item statistics, and each user's history up to now."""

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from thaw_core.nightly.history import RECENT_EVENTS
from thaw_core.settings import Split
from thaw_core.stages.specs.ranking import RequestsTask
from thaw_jobs import delta
from thaw_jobs.catalog import item_number
from thaw_jobs.histories import latest, seen_items, sorted_events
from thaw_jobs.sales import Schedule, first_sales, item_statistics
from thaw_jobs.stages.split import with_hidden
from thaw_jobs.timeline import keyed, uniform


def run(spark: SparkSession, task: RequestsTask) -> None:
    log, params = task.inputs, task.params
    events, hidden, guests, items = (
        delta.read(spark, table)
        for table in (log.interactions, log.hidden, log.guest_events, log.items)
    )
    numbered = items.withColumn("item", item_number(params.seed)).cache()
    sales = first_sales(events, guests, numbered).cache()
    as_of = F.lit(Schedule(params.every).after_all(sales, params.now))
    everything = with_hidden(
        events.join(numbered.select("item_id", "item"), "item_id"), hidden, numbered
    )
    users = histories(everything, params.split).cache()
    requests = users.where(F.size("history") > 0).withColumns(
        {
            "timestamp": F.lit(params.now),
            "draw": uniform(keyed(params.seed, "draw", "user_id")),
            "targets": F.array().cast("array<int>"),
            "is_probe": F.lit(False),
        }
    )
    outputs = task.outputs
    delta.write(outputs.catalog, todays_catalog(numbered, sales))
    delta.write(
        outputs.statistics,
        item_statistics(sales, as_of, as_of, params.with_neighbours, params.seed),
    )
    delta.write(outputs.moments, requests, by="draw")
    delta.write(
        outputs.cold_users, users.where(F.size("history") == 0).select("user_id", "newly_seen")
    )


def todays_catalog(items: DataFrame, sales: DataFrame) -> DataFrame:
    """An item that `is_listable` is still listed only from its launch."""
    sold = sales.select("item", F.lit(False).alias("is_cold")).distinct()
    is_listable = F.col("is_listed") & F.coalesce("is_available", F.lit(True))
    return (
        items.join(sold, "item", "left")
        .fillna({"is_cold": True})
        .withColumn("is_listable", is_listable)
    )


def histories(everything: DataFrame, split: Split) -> DataFrame:
    """Each user's events and seen items. Only repeats are counted over the whole history."""
    if split.allow_repeats:  # then only what was returned, and not bought again, is left out
        bought = F.max(F.when(F.col("is_target"), F.col("timestamp")))
        is_rebought = bought.over(Window.partitionBy("user_id", "item")) > F.col("timestamp")
        is_returned = F.col("is_return") & ~F.coalesce(is_rebought, F.lit(False))
        everything = everything.withColumn("is_seen", is_returned)
    collected = sorted_events(is_event=F.col("is_target").isNotNull()).alias("events")
    events = F.col("events") if split.allow_repeats else latest(F.col("events"), RECENT_EVENTS)
    columns = {
        "history": latest(F.col("events.item"), split.max_history),
        "new_items": events["item"],
        "new_times": events["time"],
    }
    return (
        everything.groupBy("user_id")
        .agg(collected, seen_items())
        .withColumns(columns)
        .drop("events")
    )
