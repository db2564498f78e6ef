"""Audience: today's catalog, and each user's history up to now, for lists that will be served."""

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from thaw_core.settings import Split
from thaw_core.stages.specs.ranking import AudienceTask
from thaw_jobs import delta
from thaw_jobs.catalog import Clock, count_votes, make_catalog, runaway_items
from thaw_jobs.requests import PROBES, seen_items
from thaw_jobs.stages.split import with_hidden
from thaw_jobs.timeline import Span, keyed, uniform

_NEVER = "9999-01-01"


def run(spark: SparkSession, task: AudienceTask) -> None:
    split, seed, now = task.params.split, task.params.seed, task.params.now
    log = task.inputs
    events, hidden, guests, items = (
        delta.read(spark, table)
        for table in (log.interactions, log.hidden, log.guest_events, log.items)
    )
    votes = count_votes(events, guests).cache()
    span = Span.of(votes, now)
    runaways = runaway_items(votes, span.count)
    clock = Clock.at_end(votes, span, runaways)
    catalog = make_catalog(items, votes, clock, seed)
    catalog = todays_catalog(catalog, clock, span.last, F.lit(now), task.params).cache()
    numbered = events.join(catalog.select("item_id", "item"), "item_id")
    users = histories(with_hidden(numbered, hidden, catalog), split).cache()
    moments = users.where(F.size("history") > 0).withColumns(
        {
            "timestamp": F.lit(now),
            "draw": uniform(keyed(seed, "draw", "user_id")),
            "targets": F.array().cast("array<int>"),
        }
    )
    hits = (
        catalog.where(F.col("item_id").isin(list(runaways))).select("item").collect()
        if runaways
        else []
    )
    delta.write(task.outputs.catalog, catalog)
    delta.write(
        task.outputs.moments, with_probes(moments, [row.item for row in hits], seed), by="draw"
    )
    delta.write(task.outputs.strangers, users.where(F.size("history") == 0).drop("history"))


def with_probes(moments: DataFrame, runaways: list[int], seed: int) -> DataFrame:
    """Mark the users on whose lists exposure is calibrated.

    A crowd that came for one bestseller must not set it for everyone else. So users with the same
    history count once, and those whose history is half runaway items only if there are no others.
    """
    is_crowd = 2 * F.size(F.filter("history", lambda item: item.isin(runaways))) >= F.size(
        "history"
    )
    distinct = moments.groupBy("history").agg(F.min("user_id").alias("user_id"))
    order = is_crowd, keyed(seed, "probe", "user_id")
    sample = distinct.orderBy(*order).limit(PROBES).select("user_id", is_crowd.alias("is_crowd"))
    is_probe = F.col("is_crowd") == F.min("is_crowd").over(Window.partitionBy())
    probes = F.broadcast(sample.select("user_id", is_probe.alias("is_probe")))
    return moments.join(probes, "user_id", "left").fillna({"is_probe": False})


def todays_catalog(
    catalog: DataFrame, clock: Clock, end: int, now: Column, serving: AudienceTask.Params
) -> DataFrame:
    """Later stages treat as cold what is *new* here, and list nothing before its `launched_at`."""
    start = F.unix_micros(F.coalesce("launched_at", F.least("first_event", "first_seen")))
    is_new = (end - start <= float(serving.new_days) * 86400 * 10**6) & (
        F.col("users") < serving.new_events
    )
    is_listable = (
        F.col("is_listed")
        & F.coalesce("is_available", F.lit(True))
        & (F.coalesce("launched_at", now) <= now)
    )
    age = F.when(F.col("events") > 0, F.col("age")).otherwise(clock.age(start))
    return catalog.withColumns(
        {
            "is_cold": is_new,
            "is_listable": is_listable,
            "launched_at": F.when(~is_listable, F.lit(_NEVER).cast("timestamp")),
            "age": F.when(is_new, 0.0).otherwise(age),
        }
    )


def histories(everything: DataFrame, split: Split) -> DataFrame:
    """Within a moment items are in catalog order: a seeded hash, which the loader knows too."""
    if split.allow_repeats:  # then only what was returned, and not bought again, is left out
        bought = F.max(F.when(F.col("is_target"), F.col("timestamp")))
        is_rebought = bought.over(Window.partitionBy("user_id", "item")) > F.col("timestamp")
        is_returned = F.col("is_return") & ~F.coalesce(is_rebought, F.lit(False))
        everything = everything.withColumn("is_seen", is_returned)
    event = F.when(F.col("is_target").isNotNull(), F.struct("timestamp", "item"))
    items = F.sort_array(F.collect_list(event))["item"]
    latest = F.reverse(F.slice(F.reverse(items), 1, split.max_history))
    return everything.groupBy("user_id").agg(latest.alias("history"), seen_items())
