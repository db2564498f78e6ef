"""Whether the log and the catalog speak of the same items."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from thaw_core.errors import InputError
from thaw_core.settings import Ingest
from thaw_core.sources import Source
from thaw_jobs.reading import GUESSED

_CLEAR_LEAD = 20


def right_way_round(raw: DataFrame, listed: DataFrame, log: Source) -> DataFrame:
    """In a log with no header, the item's column is the one that the catalog knows."""
    if not any(group.layout.is_guessed for group in log.groups):
        return raw
    guessed, ids = raw.where(GUESSED), listed.select(F.col("item_id").alias("id"))
    first, second = (
        guessed.join(ids, F.col(name) == F.col("id"), "semi").count()
        for name in ("user_id", "item_id")
    )
    if min(first, second) * _CLEAR_LEAD >= max(first, second):
        raise InputError(
            f"{log.path} has no header, and the catalog does not tell its user column from its "
            f"item column (it knows {first:,} values of the first, and {second:,} of the second): "
            """list them in order, as in --set 'ingest.log_header=["user_id","item_id",...]'."""
        )
    swaps = F.col(GUESSED) & F.lit(first > second)
    return raw.withColumns(
        {
            name: F.when(swaps, F.col(other)).otherwise(F.col(name))
            for name, other in (("user_id", "item_id"), ("item_id", "user_id"))
        }
    )


def require_same_ids(
    events: DataFrame, listed: DataFrame, catalog: Source, settings: Ingest, strays: int
) -> None:
    """So many `strays`, events on unlisted items, are allowed whatever their share."""
    logged = events.groupBy("item_id").count().withColumn("is_logged", F.lit(True))
    items = logged.join(listed.select("item_id", F.lit(True).alias("is_listed")), "item_id", "full")
    is_unlisted, has_zero = F.col("is_listed").isNull(), F.col("item_id").rlike(r"^0\d+$")
    found = items.agg(
        F.sum("count").alias("events"),
        F.sum(F.when(is_unlisted, F.col("count")).otherwise(0)).alias("unlisted"),
        F.min(F.when(is_unlisted, F.col("item_id"))).alias("example"),
        F.min(F.when(~is_unlisted, F.col("item_id"))).alias("listed"),
        F.count_if(has_zero & F.col("is_logged")).alias("logged_zeros"),
        F.count_if(has_zero & F.col("is_listed")).alias("listed_zeros"),
    ).collect()[0]
    if not found.unlisted:
        return
    fix = "check that both files use the same item ids"
    if bool(found.logged_zeros) != bool(found.listed_zeros) and settings.max_unlisted < 1:
        # A spreadsheet reads 007 as the number 7.
        twins = (
            items.where(is_unlisted | F.col("is_logged").isNull())
            .groupBy(F.regexp_replace("item_id", "^0+", ""))
            .agg(F.min("item_id").alias("whole"), F.max("item_id").alias("cut"))
        )
        if twin := twins.where("whole != cut").first():
            raise InputError(
                f"The {'catalog' if found.logged_zeros else 'log'} has the item {twin.cut!r} where "
                f"the other file has {twin.whole!r}, as if a spreadsheet had cut leading zeros: "
                "save it again with the ids as text, or set ingest.max_unlisted=1 if they differ."
            )
    if found.unlisted <= strays:
        return
    if found.unlisted == found.events and settings.max_unlisted < 1:
        raise InputError(
            f"No item of the log is in {catalog.path} (the log has {found.example!r}, the catalog "
            f"{found.listed!r}): {fix}, and see ingest.columns.item_id and ingest.max_unlisted."
        )
    if found.unlisted > settings.max_unlisted * found.events:
        raise InputError(
            f"{found.unlisted:,} of {found.events:,} events are on items that {catalog.path} "
            f"lacks, such as {found.example!r}: {fix}, or raise ingest.max_unlisted."
        )
