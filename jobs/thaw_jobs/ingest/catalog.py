"""The catalog: one row for each item of the items file, of the log or of an earlier catalog."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from thaw_core.io.readers.columns import LOG_TEXTS
from thaw_core.io.readers.rows import CONFLICT, DUPLICATE
from thaw_core.io.readers.values import TEXT_COLUMNS

ITEM = ["item_id", *TEXT_COLUMNS, "launched_at", "is_available", "image"]


def deduplicated(rows: DataFrame) -> DataFrame:
    """Of an item's rows, keep one that withdraws it or else the fullest, whatever their order."""
    fullest = Window.partitionBy("item_id", "reason").orderBy(
        ~F.col("is_available").eqNullSafe(False),
        *(F.col(name).isNull() for name in ITEM[1:]),
        F.length("title").desc(),
        *ITEM[1:],
    )
    content = F.struct(*ITEM)
    repeat = F.when(content.eqNullSafe(F.first(content).over(fullest)), DUPLICATE)
    later = F.when(F.row_number().over(fullest) > 1, repeat.otherwise(CONFLICT))
    return rows.withColumn("reason", F.coalesce("reason", later))


def listed(rows: DataFrame) -> DataFrame:
    return rows.where("reason is null").select(*ITEM, F.lit(True).alias("is_listed"))


def updated(earlier: DataFrame, given: DataFrame, is_whole: bool) -> DataFrame:
    """A value in a given row replaces the earlier one. A blank leaves it be.

    An item that is withdrawn keeps its text, since it is still in histories.
    """
    old, new = earlier.alias("old"), given.alias("new")
    values = (F.coalesce(f"new.{name}", f"old.{name}").alias(name) for name in ITEM[1:])
    is_listed = F.coalesce("new.is_listed", F.col("old.is_listed") & F.lit(not is_whole))
    return old.join(new, "item_id", "full").select("item_id", *values, is_listed.alias("is_listed"))


def with_log_texts(items: DataFrame, rows: DataFrame) -> DataFrame:
    """List every item of these rows. One that has no title yet gets its commonest."""
    commonest = (F.mode(name, deterministic=True).alias(f"log_{name}") for name in LOG_TEXTS)
    logged = rows.groupBy("item_id").agg(*commonest, F.lit(True).alias("log_is_listed"))
    joined = items.join(logged, "item_id", "full")
    texts = {name: F.coalesce(name, f"log_{name}") for name in LOG_TEXTS}
    is_listed = F.coalesce("log_is_listed", "is_listed")
    return joined.withColumns(texts | {"is_listed": is_listed}).select(*ITEM, "is_listed")


def with_sales(items: DataFrame, sold: DataFrame, name: str) -> DataFrame:
    """Add the items that only `sold` has, and as the column `name` each item's rows in it."""
    logged = sold.groupBy("item_id").agg(F.count("*").alias(name))
    return items.join(logged, "item_id", "full").fillna({"is_listed": False, name: 0})


def with_first_seen(items: DataFrame, earlier: DataFrame | None, last_event: Column) -> DataFrame:
    """How far the log had got when each item first came. An undated item is new from then."""
    now = F.least(F.timestamp_micros(last_event), F.current_timestamp())
    if earlier is None:
        return items.withColumn("first_seen", now)
    known = items.join(earlier.select("item_id", "first_seen"), "item_id", "left")
    return known.withColumn("first_seen", F.coalesce("first_seen", now))


def count(items: DataFrame) -> dict[str, int]:
    unlisted = F.sum(F.when(~F.col("is_listed"), F.col("events")).otherwise(0))
    counts = items.agg(
        F.count("*").alias("items"),
        F.count_if(F.col("title").isNull()).alias("items without a title"),
        F.count("launched_at").alias("items with a launch date"),
        F.count_if(~F.col("is_available")).alias("unavailable items"),
        unlisted.alias("events on unlisted items"),
    )
    return counts.collect()[0].asDict()
