"""Checks that the log and the catalog use the same item ids."""

import shlex

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from thaw_core.errors import InputError
from thaw_core.io.readers.columns import other_item_columns
from thaw_core.io.sources import Source
from thaw_core.settings import Ingest

_MIN_MATCH_RATIO = 20


def is_item_first(rows: DataFrame, items: pa.Table, log: Source, previous: bool | None) -> bool:
    """Tell whether a log with no header has the item before the user.

    The item column is the one with far more values in the catalog. If neither has, use the
    `previous` answer, or raise InputError if there is none.
    """
    catalog = rows.sparkSession.createDataFrame(items.select(["item_id"]))
    cells = F.posexplode(F.array("user_id", "item_id")).alias("column", "item_id")
    known = rows.where("is_guessed").select(cells).join(catalog, "item_id", "semi")
    first, second = known.agg(*(F.count_if(F.col("column") == n) for n in (0, 1))).collect()[0]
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
    items: pa.Table, catalog: Source | None, settings: Ingest, allowed: int
) -> None:
    """Raise InputError if too many events refer to items that the catalog lacks.

    `items` needs a `new_events` column. Up to `allowed` such events pass whatever their share. Also
    raise if one file's ids seem to have lost their leading zeros.
    """
    items = items.select(["item_id", "is_listed", "new_events"])
    is_logged, is_listed = pc.field("new_events") > 0, pc.field("is_listed")
    unlisted = items.filter(is_logged & ~is_listed)
    if not len(unlisted) or settings.max_unlisted == 1:
        return
    with_zero = items.filter(pc.match_substring_regex(pc.field("item_id"), r"^0\d+$"))
    log_has_zeros = bool(len(with_zero.filter(is_logged)))
    if log_has_zeros != bool(len(with_zero.filter(is_listed))):
        _require_whole_ids(items.filter(is_logged != is_listed)["item_id"], log_has_zeros)
    missed, total = (pc.sum(rows["new_events"]).as_py() for rows in (unlisted, items))
    if missed <= max(allowed, settings.max_unlisted * total):
        return
    name = catalog.path if catalog else "the stored catalog"
    fix = f"{_suggest_fix(catalog, settings, missed == total)}, or raise ingest.max_unlisted."
    example, listed = (
        pc.min(rows["item_id"]).as_py() for rows in (unlisted, items.filter(is_listed))
    )
    if missed == total:
        raise InputError(
            f"No item of the log is in {name} (the log has {example!r}, the catalog "
            f"{listed!r}): {fix}"
        )
    raise InputError(
        f"{missed:,} of {total:,} events are on items that {name} lacks, such as {example!r}: {fix}"
    )


def _require_whole_ids(unmatched: pa.ChunkedArray, log_has_zeros: bool) -> None:
    """Raise InputError if two ids differ only in leading zeros: a spreadsheet reads 007 as 7."""
    ids = pa.table({"id": unmatched, "stem": pc.utf8_ltrim(unmatched, "0")})
    pairs = ids.group_by("stem", use_threads=False).aggregate([("id", "min"), ("id", "max")])
    for pair in pairs.filter(pc.field("id_min") != pc.field("id_max"))[:1].to_pylist():
        raise InputError(
            f"The {'catalog' if log_has_zeros else 'log'} has the item {pair['id_max']!r} where "
            f"the other file has {pair['id_min']!r}, as if a spreadsheet had cut leading zeros: "
            "save it again with the ids as text, or set ingest.max_unlisted=1 if they differ."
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
