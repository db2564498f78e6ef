"""Builds the items table from the catalog file, the log and the previous release's items."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from thaw_core.io import profile_rows
from thaw_core.io.readers.columns import LOG_TEXTS
from thaw_core.io.readers.rows import CONFLICT, DUPLICATE
from thaw_core.io.readers.values import TEXT_COLUMNS

ITEM_COLUMNS = ["item_id", *TEXT_COLUMNS, "launched_at", "is_available", "image"]


def mark_duplicates(rows: DataFrame) -> DataFrame:
    """Give a `reason` to all of an item's rows but one.

    The row that is kept is one that says the item is unavailable, or else the most complete. The
    order of the rows does not matter.
    """
    fullest = Window.partitionBy("item_id", "reason").orderBy(
        ~F.col("is_available").eqNullSafe(False),
        *(F.col(name).isNull() for name in ITEM_COLUMNS[1:]),
        F.length("title").desc(),
        *ITEM_COLUMNS[1:],
    )
    content = F.struct(*ITEM_COLUMNS)
    duplicate = F.when(content.eqNullSafe(F.first(content).over(fullest)), DUPLICATE)
    reason = F.when(F.row_number().over(fullest) > 1, duplicate.otherwise(CONFLICT))
    return rows.withColumn("reason", F.coalesce("reason", reason))


def listed_items(rows: DataFrame) -> DataFrame:
    """Select the catalog rows that are kept, with `is_listed` true."""
    return rows.where("reason is null").select(*ITEM_COLUMNS, F.lit(True).alias("is_listed"))


def apply_updates(previous: DataFrame, updates: DataFrame, is_whole: bool) -> DataFrame:
    """Merge new catalog rows into the previous items. A blank keeps the previous value.

    If `is_whole`, items that `updates` lacks become unlisted. They keep their text, because users'
    histories still refer to them.
    """
    old, new = previous.alias("old"), updates.alias("new")
    values = (F.coalesce(f"new.{name}", f"old.{name}").alias(name) for name in ITEM_COLUMNS[1:])
    is_listed = F.coalesce("new.is_listed", F.col("old.is_listed") & F.lit(not is_whole))
    return old.join(new, "item_id", "full").select("item_id", *values, is_listed.alias("is_listed"))


def with_log_texts(items: DataFrame, rows: DataFrame) -> DataFrame:
    """List every item in the log's `rows`, and fill its blank texts with the log's most common."""
    modes = (F.mode(name, deterministic=True).alias(f"log_{name}") for name in LOG_TEXTS)
    logged = rows.groupBy("item_id").agg(*modes, F.lit(True).alias("log_is_listed"))
    joined = items.join(logged, "item_id", "full")
    texts = {name: F.coalesce(name, f"log_{name}") for name in LOG_TEXTS}
    is_listed = F.coalesce("log_is_listed", "is_listed")
    return joined.withColumns(texts | {"is_listed": is_listed}).select(*ITEM_COLUMNS, "is_listed")


def with_event_counts(items: DataFrame, events: DataFrame, name: str) -> DataFrame:
    """Add each item's number of `events` as the column `name`. Unknown items join as unlisted."""
    logged = events.groupBy("item_id").agg(F.count("*").alias(name))
    return items.join(logged, "item_id", "full").fillna({"is_listed": False, name: 0})


def with_first_seen(items: DataFrame, previous: DataFrame | None, last_event: Column) -> DataFrame:
    """Add `first_seen`: the log's end at the ingest that first had the item, at the latest now.

    An item with no launch date counts as new from then.
    """
    now = F.least(F.timestamp_micros(last_event), F.current_timestamp())
    if previous is None:
        return items.withColumn("first_seen", now)
    known = items.join(previous.select("item_id", "first_seen"), "item_id", "left")
    return known.withColumn("first_seen", F.coalesce("first_seen", now))


def count_items(items: DataFrame) -> dict[str, int]:
    """Compute the profile's item counts. `items` needs an `events` column."""
    unlisted = F.sum(F.when(~F.col("is_listed"), F.col("events")).otherwise(0))
    counts = items.agg(
        F.count("*").alias(profile_rows.ITEMS),
        F.count_if(F.col("title").isNull()).alias(profile_rows.UNTITLED_ITEMS),
        F.count("launched_at").alias(profile_rows.DATED_ITEMS),
        F.count_if(~F.col("is_available")).alias(profile_rows.UNAVAILABLE_ITEMS),
        unlisted.alias(profile_rows.UNLISTED_EVENTS),
    )
    return counts.collect()[0].asDict()
