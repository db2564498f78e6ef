"""Each row of the two files with the `reason` for dropping it, or null, and their tally."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from thaw_core.errors import InputError
from thaw_core.settings import Events, Ingest
from thaw_core.sources import Source
from thaw_jobs.reading import BROKEN, GUESSED
from thaw_jobs.times import AMBIGUOUS, IS_AMBIGUOUS, TIME_READ, with_times
from thaw_jobs.values import ID_LENGTH, TEXT_COLUMNS, as_flag, as_number, as_picture, as_text

EVENT = ["user_id", "item_id", "timestamp"]
ROLES = ["is_target", "is_history", "is_seen"]
ITEM = ["item_id", *TEXT_COLUMNS, "launched_at", "is_available", "image"]

EMPTY = "empty row"
DUPLICATE = "duplicate"
CONFLICT = "another row has this item_id"
UNUSED = "event type is not used"
LOW_RATING = "rating is below the minimum"
_HARMLESS = (EMPTY, DUPLICATE, CONFLICT, UNUSED, LOW_RATING)
_TIME_FIX = "write times as ISO 8601 (2024-01-31T09:30:00Z) or as Unix time"
_FIXES = {
    "unreadable timestamp": _TIME_FIX,
    "unreadable launch date": _TIME_FIX,
    "unreadable availability": "write true or false, or set ingest.columns.available=''",
}


def checked_events(raw: DataFrame, source: Source, settings: Ingest, events: Events) -> DataFrame:
    """The ROLES of a row that is kept are those of all its duplicates together."""
    time, is_ambiguous = F.col(TIME_READ), F.col(IS_AMBIGUOUS)
    kind, rating = F.lower("event_type"), as_number("rating")

    def among(types: tuple[str, ...] | None, otherwise: Column) -> Column:
        return otherwise if types is None else F.coalesce(kind.isin(list(types)), F.lit(False))

    is_target = among(events.targets, F.lit(True))
    is_low = F.coalesce(rating < F.lit(events.min_rating).cast("double"), F.lit(False))
    is_history = is_target | among(events.history, F.lit(True))
    fault = (
        F.when(time.isNull() & is_ambiguous, AMBIGUOUS)
        .when(time.isNull(), "unreadable timestamp")
        .when(F.lit(events.targets is not None) & kind.isNull(), "no event type")
        .when(
            F.lit(events.min_rating is not None) & F.col("rating").isNotNull() & rating.isNull(),
            "unreadable rating",
        )
        .when(is_low, LOW_RATING)
        .when(~is_history, UNUSED)
    )
    rows = with_times(raw, "timestamp", source, settings).select(
        "user_id",
        "item_id",
        time.alias("timestamp"),
        kind.alias("event_type"),
        is_target.alias("is_target"),
        is_history.alias("is_history"),
        among(events.seen, is_target).alias("is_seen"),
        _row(raw),
        F.coalesce(_no_row(raw), _no_id("user_id"), _no_id("item_id"), fault).alias("reason"),
    )
    alike = Window.partitionBy(*EVENT, "reason")
    later = F.when(F.row_number().over(alike.orderBy("row")) > 1, DUPLICATE)
    merged = {role: F.max(role).over(alike) for role in ROLES}
    return rows.withColumns(merged | {"reason": F.coalesce("reason", later)})


def checked_items(raw: DataFrame, source: Source, settings: Ingest, is_serving: bool) -> DataFrame:
    launch, is_ambiguous = F.col(TIME_READ), F.col(IS_AMBIGUOUS)
    is_dated, is_available = F.col("launched_at").isNotNull(), as_flag("available")
    fault = (
        F.when(launch.isNull() & is_ambiguous, AMBIGUOUS)
        .when(launch.isNull() & is_dated, "unreadable launch date")
        .when(  # a backtest does not read it
            F.lit(is_serving) & F.col("available").isNotNull() & is_available.isNull(),
            "unreadable availability",
        )
    )
    rows = with_times(raw, "launched_at", source, settings).select(
        "item_id",
        *(as_text(name).alias(name) for name in TEXT_COLUMNS),
        launch.alias("launched_at"),
        is_available.alias("is_available"),
        as_picture("image").alias("image"),
        _row(raw),
        F.coalesce(_no_row(raw), _no_id("item_id"), fault).alias("reason"),
    )
    # Whatever their order in the file, one that withdraws the item is kept, or else the fullest.
    fullest = Window.partitionBy("item_id", "reason").orderBy(
        ~F.col("is_available").eqNullSafe(False),
        *(F.col(name).isNull() for name in ITEM[1:]),
        F.length("title").desc(),
        *ITEM[1:],
        "row",
    )
    content = F.struct(*ITEM)
    repeat = F.when(content.eqNullSafe(F.first(content).over(fullest)), DUPLICATE)
    later = F.when(F.row_number().over(fullest) > 1, repeat.otherwise(CONFLICT))
    return rows.withColumn("reason", F.coalesce("reason", later))


def _values(raw: DataFrame) -> list[str]:
    return [name for name in raw.columns if name not in (BROKEN, GUESSED)]


def _row(raw: DataFrame) -> Column:
    """The row as it was read."""
    return F.coalesce(BROKEN, F.to_json(F.struct(*_values(raw)))).alias("row")


def _no_row(raw: DataFrame) -> Column:
    is_empty = F.coalesce(*_values(raw)).isNull() & ~F.coalesce(BROKEN, F.lit("")).rlike(r"\w")
    return F.when(is_empty, EMPTY).when(F.col(BROKEN).isNotNull(), "malformed line")


def _no_id(name: str) -> Column:
    too_long = f"{name} is longer than {ID_LENGTH} characters"
    return F.when(F.col(name).isNull(), f"no {name}").when(F.length(name) > ID_LENGTH, too_long)


def tally(rows: DataFrame, source: Source, settings: Ingest, may_be_empty: bool) -> dict[str, int]:
    """Count the rows by fate, and refuse a file of which too little is left."""
    fates = rows.groupBy("reason").agg(F.count("*").alias("n"), F.min("row").alias("example"))
    found = sorted(fates.collect(), key=lambda fate: -fate.n)
    total = sum(fate.n for fate in found if fate.reason != EMPTY)
    if not total and not may_be_empty:
        raise InputError(f"{source.path} has no rows: give --{source.kind} a file with some.")
    broken = [fate for fate in found if fate.reason and fate.reason not in _HARMLESS]
    lost = sum(fate.n for fate in broken)
    is_too_much = lost > max(1, settings.max_rejected * total) or 0 < lost == total
    for fate in broken:
        # The few items that have a launch date are the very ones that matter.
        if fate.reason == AMBIGUOUS and (is_too_much or source.kind == "items"):
            raise InputError(
                f"The dates in {source.path} could have the day or the month first, as in "
                f"{fate.example[:150]!r}: set ingest.date_order to dmy, mdy or ymd."
            )
    if is_too_much:
        worst = broken[0]
        raise InputError(
            f"{lost:,} of the {total:,} rows of {source.path} are broken, most with "
            f"'{worst.reason}' as in {worst.example[:150]!r}: "
            f"{_FIXES.get(worst.reason, 'mend those rows')}, or raise ingest.max_rejected."
        )
    dropped = {f"{source.kind} dropped: {fate.reason}": fate.n for fate in found if fate.reason}
    return {f"{source.kind} rows": sum(fate.n for fate in found), **dropped}
