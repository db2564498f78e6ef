"""The log's rows as events: their roles, their duplicates, and those of guests."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from thaw_core.io.readers import ids
from thaw_core.io.readers.rows import (
    DUPLICATE,
    GUEST,
    LOW_RATING,
    NO_TYPE,
    RETURN,
    UNUSED,
    type_keys,
)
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


def sales(rows: DataFrame) -> DataFrame:
    """The rows that count for their item: those that are kept so far, and those of guests."""
    return rows.where(F.col("reason").isNull() | (F.col("reason") == GUEST))


def grouped(sales: DataFrame) -> DataFrame:
    """One row for each event, with the ROLES of all its `rows`. Guests' files stay apart."""
    is_guest = F.col("user_id").isNull()
    apart = (F.when(is_guest, F.col(name)).alias(f"{name}_apart") for name in ("copy", "is_target"))
    roles = (F.max(role).alias(role) for role in ROLES)
    alike = sales.groupBy(*EVENT, *apart).agg(*roles, F.count("*").alias("rows"))
    return alike.select(*EVENT, *ROLES, "rows")


def of_users(grouped: DataFrame) -> DataFrame:
    return grouped.where(F.col("user_id").isNotNull())


def of_guests(grouped: DataFrame) -> DataFrame:
    """Guests may buy one item at one moment, so they are numbered: alike in a file given again."""
    numbers = F.explode(F.sequence(F.lit(1), "rows")).alias("number")
    return grouped.where(F.col("user_id").isNull()).select(*EVENT[1:], "is_target", numbers)


def duplicates(grouped: DataFrame) -> DataFrame:
    """Each of an event's rows but the first."""
    reasons = F.explode(F.array_repeat(F.lit(DUPLICATE), (F.col("rows") - 1).cast("int")))
    return of_users(grouped).where("rows > 1").select(*EVENT, reasons.alias("reason"))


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


def count(grouped: DataFrame) -> dict[str, int]:
    """Count the users' events. The last two counts are of the rows behind them, and of guests'."""
    is_user = F.col("user_id").isNotNull()
    users = grouped.groupBy("user_id").agg(
        F.count("*").alias("events"),
        F.count_if("is_target").alias("targets"),
        F.min("timestamp").alias("first"),
        F.max("timestamp").alias("last"),
        F.sum("rows").alias("rows"),
    )

    def total(name: str, among: Column = is_user) -> Column:
        return F.coalesce(F.sum(F.when(among, F.col(name))), F.lit(0))

    counts = users.agg(
        total("events").alias("events"),
        total("targets").alias("targets"),
        F.count("user_id").alias("users"),
        F.unix_micros(F.min(F.when(is_user, F.col("first")))).alias("first event"),
        F.unix_micros(F.max(F.when(is_user, F.col("last")))).alias("last event"),
        total("rows").alias("rows"),
        total("rows", ~is_user).alias("guest rows"),
    )
    return counts.collect()[0].asDict()
