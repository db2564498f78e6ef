"""The log's rows as events: their roles, their duplicates, and those of guests."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from thaw_core.io import ids
from thaw_core.io.rows import DUPLICATE, GUEST, LOW_RATING, NO_TYPE, RETURN, UNUSED, type_keys
from thaw_core.settings import Events

EVENT = ["user_id", "item_id", "timestamp"]
ROLES = ["is_target", "is_seen"]
HIDING = (LOW_RATING, UNUSED, RETURN)
"""A row that is dropped for one of these may still make its item seen."""


def find_guests(users: DataFrame, doubtful: set[str], file: str) -> dict[str, bool]:
    """Decide for each doubtful id whether it is a guest's, from each user's number of rows."""
    user, counted = F.col("user_id"), users.dropna().groupBy("user_id").count()
    number = F.when(user.rlike(r"^\d+$"), F.coalesce(user.try_cast("long"), F.lit(2**62)))
    found = {
        row.doubtful: row
        for row in counted.groupBy(F.when(user.isin(*ids.MAYBE_GUESTS), user).alias("doubtful"))
        .agg(F.count("*"), F.sum("count"), F.max("count"), F.count(number), F.min(number))
        .collect()
    }
    others = ids.OtherUsers(*found[None][1:]) if None in found else None
    return {
        name: others is not None and ids.is_guest(name, found[name][2], others, file)
        for name in sorted(doubtful & found.keys())
    }


def with_roles(rows: DataFrame, roles: Events, guests: list[str]) -> DataFrame:
    """Add the ROLES, and drop the rows of guests and of types that have no role."""
    kind, reason = F.col("event_type"), F.col("reason")

    def among(types: tuple[str, ...] | None, otherwise: Column) -> Column:
        return otherwise if types is None else F.coalesce(kind.isin(type_keys(types)), F.lit(False))

    user = F.when(~F.col("user_id").isin(guests), F.col("user_id"))
    is_target = among(roles.targets, F.lit(True))
    fate = (
        F.when(reason.isNotNull(), reason)
        .when(F.lit(roles.targets is not None) & kind.isNull(), NO_TYPE)
        .when(~is_target & ~among(roles.history, F.lit(True)), UNUSED)
        .when(user.isNull(), GUEST)
    )
    is_seen = among(roles.seen, is_target) | reason.eqNullSafe(RETURN)
    return rows.withColumns(
        {"user_id": user, "is_target": is_target, "is_seen": is_seen, "reason": fate}
    )


def deduplicated(rows: DataFrame) -> DataFrame:
    """Select the rows of users and of guests, and mark duplicates. The first has all their ROLES.

    Guests may buy the same item at the same moment, so theirs are numbered instead. A file that is
    given again gets the same numbers.
    """
    is_guest = F.col("user_id").isNull()
    apart = (F.when(is_guest, F.col(name)) for name in ("copy", "is_target"))
    alike = Window.partitionBy(*EVENT, *apart).orderBy("event_type")
    whole = alike.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    numbered = rows.where(F.col("reason").isNull() | (F.col("reason") == GUEST)).withColumns(
        {"number": F.row_number().over(alike)} | {role: F.max(role).over(whole) for role in ROLES}
    )
    return numbered.withColumn(
        "reason", F.coalesce("reason", F.when(F.col("number") > 1, DUPLICATE))
    )


def hidden_rows(rows: DataFrame) -> DataFrame:
    """The rows that are no event, and still make their item seen."""
    reason = F.col("reason")
    is_hidden = reason.isin(*HIDING) & F.col("is_seen")
    hidden = rows.where(is_hidden & F.col("user_id").isNotNull())
    return hidden.select(*EVENT, (reason == RETURN).alias("is_return"))


def merged(rows: DataFrame, flags: list[str], earlier: DataFrame | None) -> DataFrame:
    """One row for each event of either, with each flag that one of its rows has."""
    if earlier is not None:
        rows = rows.unionByName(earlier, allowMissingColumns=True).fillna(False, flags)
    return rows.groupBy(EVENT).agg(*(F.max(name).alias(name) for name in flags))


def count(events: DataFrame) -> dict[str, int]:
    counts = events.agg(
        F.count("*").alias("events"),
        F.count_if("is_target").alias("targets"),
        F.count_distinct("user_id").alias("users"),
        F.unix_micros(F.min("timestamp")).alias("first event"),
        F.unix_micros(F.max("timestamp")).alias("last event"),
    )
    return counts.collect()[0].asDict()
