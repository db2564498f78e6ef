"""Checks that the log and the catalog use the same item ids."""

import shlex

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from thaw_core.errors import InputError
from thaw_core.io.readers.columns import other_item_columns
from thaw_core.io.sources import Source
from thaw_core.settings import Ingest

_MIN_MATCH_RATIO = 20


def is_item_first(rows: DataFrame, items: DataFrame, log: Source, previous: bool | None) -> bool:
    """Tell whether a log with no header has the item before the user.

    The item column is the one with far more values in the catalog. If neither has, use the
    `previous` answer, or raise InputError if there is none.
    """
    guessed, ids = rows.where("is_guessed"), items.select(F.col("item_id").alias("id"))
    first, second = (
        guessed.join(ids, F.col(name) == F.col("id"), "semi").count()
        for name in ("user_id", "item_id")
    )
    if min(first, second) * _MIN_MATCH_RATIO < max(first, second):
        return first > second
    if previous is not None:
        return previous
    width = max(len(g.layout.header or ()) for g in log.groups if g.layout.is_guessed)
    rest = '"rating","timestamp"' if width == 4 else '"timestamp"'
    raise InputError(
        f"{log.path} has no header, and no catalog tells its user column from its item column "
        f"({first:,} values of the first are known items, and {second:,} of the second): list "
        f"""them in order, as in --set 'ingest.log_header=["user_id","item_id",{rest}]'."""
    )


def require_same_ids(
    items: DataFrame, catalog: Source | None, settings: Ingest, allowed: int
) -> None:
    """Raise InputError if too many events refer to items that the catalog lacks.

    `items` needs a `new_events` column. Up to `allowed` such events pass whatever their share. Also
    raise if one file's ids seem to have lost their leading zeros.
    """
    is_logged, is_listed = F.col("new_events") > 0, F.col("is_listed")
    is_unlisted, has_zero = is_logged & ~is_listed, F.col("item_id").rlike(r"^0\d+$")
    found = items.agg(
        F.sum("new_events").alias("events"),
        F.sum(F.when(is_unlisted, F.col("new_events")).otherwise(0)).alias("unlisted"),
        F.min(F.when(is_unlisted, F.col("item_id"))).alias("example"),
        F.min(F.when(is_listed, F.col("item_id"))).alias("listed"),
        F.count_if(has_zero & is_logged).alias("logged_zeros"),
        F.count_if(has_zero & is_listed).alias("listed_zeros"),
    ).collect()[0]
    if not found.unlisted or settings.max_unlisted == 1:
        return
    if bool(found.logged_zeros) != bool(found.listed_zeros):
        # A spreadsheet reads 007 as the number 7.
        pairs = (
            items.where(is_logged != is_listed)
            .groupBy(F.regexp_replace("item_id", "^0+", ""))
            .agg(F.min("item_id").alias("whole"), F.max("item_id").alias("cut"))
        )
        if pair := pairs.where("whole != cut").first():
            raise InputError(
                f"The {'catalog' if found.logged_zeros else 'log'} has the item {pair.cut!r} where "
                f"the other file has {pair.whole!r}, as if a spreadsheet had cut leading zeros: "
                "save it again with the ids as text, or set ingest.max_unlisted=1 if they differ."
            )
    if found.unlisted <= max(allowed, settings.max_unlisted * found.events):
        return
    name = catalog.path if catalog else "the stored catalog"
    suggestion = _suggest_fix(catalog, settings, found.unlisted == found.events)
    fix = f"{suggestion}, or raise ingest.max_unlisted."
    if found.unlisted == found.events:
        raise InputError(
            f"No item of the log is in {name} (the log has {found.example!r}, the catalog "
            f"{found.listed!r}): {fix}"
        )
    raise InputError(
        f"{found.unlisted:,} of {found.events:,} events are on items that {name} lacks, such as "
        f"{found.example!r}: {fix}"
    )


def _suggest_fix(catalog: Source | None, settings: Ingest, is_none_listed: bool) -> str:
    if catalog is None:
        return "give those items with --items"
    for group in catalog.groups if is_none_listed else ():
        header = group.layout.header or ()
        used = catalog.match(settings, group.layout, [*group.files, ""][0], header)["item_id"]
        if others := other_item_columns(header, used):
            line = shlex.quote(f"ingest.columns.catalog_item_id={others[0]}")
            return f"its ids were read from {used!r}, so try --set {line}"
    return (
        "check that both files use the same item ids (ingest.columns.item_id and "
        "ingest.columns.catalog_item_id name their columns)"
    )
