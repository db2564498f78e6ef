"""Ingest: the log and the catalog as clean tables, and every dropped row with its reason."""

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.settings import Ingest
from thaw_core.sources import Source
from thaw_core.tasks import Task
from thaw_jobs import delta
from thaw_jobs.reading import BROKEN, blaming, read_source
from thaw_jobs.values import as_id, as_text, as_time

EVENT = ["user_id", "item_id", "timestamp"]
ITEM = ["item_id", "title", "categories", "launched_at"]

EMPTY = "empty row"
DUPLICATE = "duplicate"
CONFLICT = "another row has this item_id"
_HARMLESS = (EMPTY, DUPLICATE, CONFLICT)
_TIME_FIX = "write times as ISO 8601 (2024-01-31T09:30:00Z) or as Unix time"


def run(spark: SparkSession, task: Task) -> None:
    settings = Ingest(**task.params["ingest"])
    log, catalog = (Source(**task.params[kind]) for kind in ("interactions", "items"))
    with blaming(log):
        event_rows = checked_events(read_source(spark, log, settings.columns)).cache()
        counts = tally(event_rows, log, settings)
    with blaming(catalog):
        item_rows = checked_items(read_source(spark, catalog, settings.columns)).cache()
        counts |= tally(item_rows, catalog, settings)
    events = event_rows.where("reason is null").select(EVENT)
    items = whole_catalog(item_rows.where("reason is null").select(ITEM), events).cache()
    counts |= profile(events, items)
    if counts["events on unlisted items"] == counts["events"]:
        raise InputError(
            f"No item of the log is in {catalog.path}: check that both files use the same item ids."
        )
    delta.write(task, "interactions", events)
    delta.write(task, "items", items.drop("events"))
    delta.write(task, "rejected", rejected(event_rows, log).union(rejected(item_rows, catalog)))
    tables.write_counts(task, "profile", counts)


def checked_events(raw: DataFrame) -> DataFrame:
    """Each row of the log, with the `reason` for dropping it, or null."""
    rows = raw.select(
        as_id(raw, "user_id").alias("user_id"),
        as_id(raw, "item_id").alias("item_id"),
        as_time(raw, "timestamp").alias("timestamp"),
        *_origin(raw),
    )
    fault = F.coalesce(
        "reason",
        F.when(F.col("user_id").isNull(), "no user_id"),
        F.when(F.col("item_id").isNull(), "no item_id"),
        F.when(F.col("timestamp").isNull(), "unreadable timestamp"),
    )
    copy = F.row_number().over(Window.partitionBy(*EVENT, "reason").orderBy("row"))
    rows = rows.withColumn("reason", fault)
    return rows.withColumn("reason", F.coalesce("reason", F.when(copy > 1, DUPLICATE)))


def checked_items(raw: DataFrame) -> DataFrame:
    """Each row of the catalog, with the `reason` for dropping it, or null."""
    absent = [name for name in ITEM if name not in raw.columns]
    raw = raw.withColumns(dict.fromkeys(absent, F.lit(None).cast("string")))
    rows = raw.select(
        as_id(raw, "item_id").alias("item_id"),
        as_text(raw, "title").alias("title"),
        as_text(raw, "categories").alias("categories"),
        as_time(raw, "launched_at").alias("launched_at"),
        _filled("launched_at").alias("is_dated"),
        *_origin(raw),
    )
    fault = F.coalesce(
        "reason",
        F.when(F.col("item_id").isNull(), "no item_id"),
        F.when(F.col("is_dated") & F.col("launched_at").isNull(), "unreadable launch date"),
    )
    # Of an item's rows the fullest is kept, whatever their order in the file.
    fullest = Window.partitionBy("item_id", "reason").orderBy(
        *(F.col(name).isNull() for name in ITEM[1:]), F.length("title").desc(), *ITEM[1:], "row"
    )
    content = F.struct(*ITEM)
    repeat = F.when(content.eqNullSafe(F.first(content).over(fullest)), DUPLICATE)
    later = F.when(F.row_number().over(fullest) > 1, repeat.otherwise(CONFLICT))
    return rows.withColumn("reason", fault).withColumn("reason", F.coalesce("reason", later))


def _filled(name: str) -> Column:
    return F.coalesce(F.trim(F.col(name).cast("string")) != "", F.lit(False))


def _origin(raw: DataFrame) -> tuple[Column, Column]:
    """The row as it was read, and a reason if it is no row at all."""
    names = [name for name in raw.columns if name != BROKEN]
    row = F.coalesce(BROKEN, F.to_json(F.struct(*names)))
    is_empty = ~F.greatest(*map(_filled, names)) & ~F.coalesce(BROKEN, F.lit("")).rlike(r"\w")
    reason = F.when(is_empty, EMPTY).when(F.col(BROKEN).isNotNull(), "malformed line")
    return row.alias("row"), reason.alias("reason")


def tally(rows: DataFrame, source: Source, settings: Ingest) -> dict[str, int]:
    """Count the rows by fate, and refuse a file of which too little is left."""
    fates = rows.groupBy("reason").agg(F.count("*").alias("n"), F.min("row").alias("example"))
    found = sorted(fates.collect(), key=lambda fate: -fate.n)
    total = sum(fate.n for fate in found if fate.reason != EMPTY)
    if not total:
        raise InputError(f"{source.path} has no rows: give --{source.kind} a file with some.")
    broken = [fate for fate in found if fate.reason and fate.reason not in _HARMLESS]
    lost = sum(fate.n for fate in broken)
    if lost == total or lost > max(1, settings.max_rejected * total):
        worst = broken[0]
        fix = _TIME_FIX if worst.reason.startswith("unreadable") else "mend those rows"
        raise InputError(
            f"{lost:,} of the {total:,} rows of {source.path} are broken, most with "
            f"'{worst.reason}' as in {worst.example[:150]!r}: {fix}, or raise ingest.max_rejected."
        )
    dropped = {f"{source.kind} dropped: {fate.reason}": fate.n for fate in found if fate.reason}
    return {f"{source.kind} rows": sum(fate.n for fate in found), **dropped}


def whole_catalog(listed: DataFrame, events: DataFrame) -> DataFrame:
    """Every item of the items file or of the log."""
    logged = events.groupBy("item_id").agg(F.count("*").alias("events"))
    items = listed.withColumn("is_listed", F.lit(True)).join(logged, "item_id", "full")
    return items.fillna({"is_listed": False, "events": 0})


def profile(events: DataFrame, items: DataFrame) -> dict[str, int]:
    of_events = events.agg(
        F.count("*").alias("events"),
        F.count_distinct("user_id").alias("users"),
        F.unix_micros(F.min("timestamp")).alias("first event"),
        F.unix_micros(F.max("timestamp")).alias("last event"),
    )
    of_items = items.agg(
        F.count("*").alias("items"),
        F.count_if(F.col("title").isNull()).alias("items without a title"),
        F.count("launched_at").alias("items with a launch date"),
        F.sum(F.when(~F.col("is_listed"), F.col("events")).otherwise(0)).alias(
            "events on unlisted items"
        ),
    )
    return of_events.collect()[0].asDict() | of_items.collect()[0].asDict()


def rejected(rows: DataFrame, source: Source) -> DataFrame:
    return rows.where("reason is not null").select(
        F.lit(source.kind).alias("file"), "reason", "row"
    )
