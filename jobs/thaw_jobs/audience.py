"""Audience: today's catalog, and each user's history up to now, for lists that will be served."""

from datetime import datetime

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core.settings import Serving, Split
from thaw_core.tasks import Task
from thaw_jobs import delta
from thaw_jobs.moments import PROBES, seen_items
from thaw_jobs.split import Cut, find_cut, make_catalog, with_hidden
from thaw_jobs.timeline import keyed, uniform

_NEVER = "9999-01-01"


def run(spark: SparkSession, task: Task) -> None:
    serving, split = Serving(**task.params["serving"]), Split(**task.params["split"])
    seed, now = task.params["seed"], F.lit(datetime.fromisoformat(task.params["now"]))
    events, hidden, items = (
        delta.read(spark, task, name) for name in ("interactions", "hidden", "items")
    )
    # One event from a clock that is wrong would make all others old.
    dated = events.withColumn("timestamp", F.least("timestamp", now))
    cut = find_cut(dated, None, is_final=True)
    catalog = todays_catalog(items, dated, cut, now, serving, seed).cache()
    numbered = events.join(catalog.select("item_id", "item"), "item_id")
    users = histories(with_hidden(numbered, hidden, catalog), split).cache()
    draw = uniform(keyed(seed, "draw", "user_id"))
    moments = users.where(F.size("history") > 0).withColumns(
        {
            "timestamp": now,
            "draw": draw,
            "is_probe": draw < PROBES / users.count(),
            "targets": F.array().cast("array<int>"),
        }
    )
    delta.write(task, "catalog", catalog)
    delta.write(task, "moments", moments, by="draw")
    delta.write(task, "strangers", users.where(F.size("history") == 0).drop("history"))


def todays_catalog(
    items: DataFrame, events: DataFrame, cut: Cut, now: Column, serving: Serving, seed: int
) -> DataFrame:
    """Later stages treat as cold what is *new* here, and list nothing before its `launched_at`."""
    first_events = events.groupBy("item_id").agg(F.min("timestamp").alias("first_event"))
    start = F.unix_micros(F.coalesce("launched_at", F.least("first_event", "first_seen")))
    is_new = (cut.micros - start <= serving.new_days * 86400 * 10**6) & (
        F.col("events") < serving.new_events
    )
    is_listable = (
        F.col("is_listed")
        & F.coalesce("is_available", F.lit(True))
        & (F.coalesce("launched_at", now) <= now)
    )
    age = F.greatest("age", (cut.micros - start) / cut.median_age)
    return (
        make_catalog(items, events, cut, seed)
        .join(first_events, "item_id", "left")
        .withColumns(
            {
                "is_cold": is_new,
                "is_listable": is_listable,
                "launched_at": F.when(~is_listable, F.lit(_NEVER).cast("timestamp")),
                "age": F.when(is_new, 0.0).when(F.col("events") > 0, F.col("age")).otherwise(age),
            }
        )
    )


def histories(everything: DataFrame, split: Split) -> DataFrame:
    """Within a moment items are in catalog order: a seeded hash, which the loader knows too."""
    event = F.when(F.col("is_target").isNotNull(), F.struct("timestamp", "item"))
    items = F.sort_array(F.collect_list(event))["item"]
    latest = F.reverse(F.slice(F.reverse(items), 1, split.max_history))
    return everything.groupBy("user_id").agg(latest.alias("history"), seen_items(split))
