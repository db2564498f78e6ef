"""Monitor: how the last release's lists did against the events that have come since."""

from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core.data.schemas import MONITORING
from thaw_core.data.times import as_datetime
from thaw_core.io import count_rows
from thaw_core.stages.specs.monitoring import MonitorTask
from thaw_jobs import delta


def run(spark: SparkSession, task: MonitorTask) -> None:
    earlier = task.inputs.earlier_monitoring
    rows = earlier.read().to_pylist() if earlier else []
    if task.inputs.earlier_recommendations:
        rows += _score(spark, task)
    task.outputs.monitoring.write(pa.Table.from_pylist(rows, MONITORING))


def _score(spark: SparkSession, task: MonitorTask) -> list[dict[str, Any]]:
    inputs = task.inputs
    assert inputs.earlier_interactions and inputs.earlier_recommendations
    assert inputs.earlier_published
    is_recent = F.col("is_target")
    if inputs.earlier_continuity:  # format 1 has none
        end = as_datetime(inputs.earlier_continuity.read_counts()[count_rows.LAST_EVENT])
        # Not after the end: where times are dates, its day may have had more events.
        is_recent &= F.col("timestamp") >= end
    pairs = user_item_pairs(
        old_lists=delta.read(spark, inputs.earlier_recommendations),
        new_lists=delta.read(spark, inputs.recommendations),
        old_events=delta.read(spark, inputs.earlier_interactions).where(is_recent),
        new_events=delta.read(spark, inputs.interactions).where(is_recent),
    )
    (published,) = inputs.earlier_published.read().to_pylist()
    shared = {"release": published.get("release"), "scored_at": task.params.now}
    rows = [row.asDict() | shared for row in by_group(by_user(pairs)).collect()]
    return sorted(rows, key=lambda row: row["is_holdout"])


def user_item_pairs(
    old_lists: DataFrame, new_lists: DataFrame, old_events: DataFrame, new_events: DataFrame
) -> DataFrame:
    """One row for each user and item in any of the four. This is the one large shuffle."""
    key, yes = ["user_id", "item_id"], F.lit(True)
    if "is_holdout" not in old_lists.columns:  # lists of formats 1 to 3
        old_lists = old_lists.withColumn("is_holdout", F.lit(False))
    rows = old_lists.select(*key, "is_new", "is_holdout", yes.alias("was_listed"))
    for more in (
        new_lists.select(*key, yes.alias("is_listed")),
        new_events.select(*key, F.lit(1).alias("events")),
        old_events.select(*key, F.lit(-1).alias("events")),
    ):
        rows = rows.unionByName(more, allowMissingColumns=True)
    flags = ("is_new", "is_holdout", "was_listed", "is_listed")
    return (
        rows.repartition("user_id")
        .groupBy(*key)
        .agg(*(F.max(name).alias(name) for name in flags), (F.sum("events") > 0).alias("is_bought"))
    )


def by_user(pairs: DataFrame) -> DataFrame:
    """The counts of each user who had a list."""
    is_hit = F.col("is_bought") & F.col("was_listed")
    users = pairs.groupBy("user_id").agg(
        F.max("is_holdout").alias("is_holdout"),
        F.max("was_listed").alias("had_list"),
        F.count_if("is_bought").alias("events"),
        F.count_if(is_hit).alias("hits"),
        F.count_if(is_hit & F.col("is_new")).alias("new_item_hits"),
        F.count_if("is_listed").alias("slots"),
        F.count_if(F.col("is_listed") & F.col("was_listed").isNull()).alias("changed_slots"),
    )
    return users.where("had_list")


def by_group(users: DataFrame) -> DataFrame:
    """One row for the hold-out, if there is one, and one for the other users."""
    return users.groupBy("is_holdout").agg(
        F.count("*").alias("users"),
        F.count_if(F.col("events") > 0).alias("active_users"),
        *(F.sum(name).alias(name) for name in ("events", "hits", "new_item_hits")),
        F.try_divide(F.sum("hits"), F.sum("events")).alias("hit_rate"),
        F.try_divide(F.sum("changed_slots"), F.sum("slots")).alias("changed_share"),
    )
