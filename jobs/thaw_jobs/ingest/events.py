"""Turns the log's rows into events: assigns roles, merges duplicates and separates guests."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from thaw_core.io.readers import ids
from thaw_core.io.readers.rows import (
    DUPLICATE,
    GUEST,
    LOW_RATING,
    NO_TYPE,
    RETURN,
    UNUSED_TYPE,
    type_keys,
)
from thaw_core.settings import Events

EVENT_KEY = ["user_id", "item_id", "timestamp"]
ROLE_COLUMNS = ["is_target", "is_seen"]
HIDDEN_REASONS = (LOW_RATING, UNUSED_TYPE, RETURN)
"""A row that is dropped for one of these reasons may still mark its item as seen."""


@dataclass(frozen=True)
class EventCounts:
    """The size of a log. Only `guest_rows` includes guests."""

    events: int
    targets: int
    users: int
    first_event: int
    """In microseconds since 1970. Like `last_event`, it is meaningless if there are no events."""
    last_event: int
    user_rows: int
    """The input rows behind the events, duplicates included."""
    guest_rows: int


def classify_guests(users: DataFrame, ambiguous: set[str], file: str) -> dict[str, bool]:
    """Decide for each `ambiguous` user id whether it stands for guests.

    `users` has a `user_id` for each row of the log. Raise InputError if an id could be either.
    """
    user, row_counts = F.col("user_id"), users.dropna().groupBy("user_id").count()
    # An id that overflows a long is still a number, and a large one.
    number = F.when(user.rlike(r"^\d+$"), F.coalesce(user.try_cast("long"), F.lit(2**62)))
    # Each ambiguous id is a group of its own, and all other users are the null group.
    group = F.when(user.isin(*ids.AMBIGUOUS_USER_IDS), user).alias("ambiguous_id")
    summaries = row_counts.groupBy(group).agg(
        F.count("*"), F.sum("count"), F.max("count"), F.count(number), F.min(number)
    )
    groups = {user_id: ids.UserStats(*stats) for user_id, *stats in summaries.collect()}
    others = groups.get(None)
    return {
        name: others is not None and ids.is_guest(name, groups[name].rows, others, file)
        for name in sorted(ambiguous & groups.keys())
    }


def with_roles(rows: DataFrame, roles: Events, guests: list[str]) -> DataFrame:
    """Add `is_target` and `is_seen`, and give a `reason` to guests' rows and to unused types."""
    event_type, reason = F.col("event_type"), F.col("reason")

    def is_type_in(types: tuple[str, ...] | None, otherwise: Column) -> Column:
        return (
            otherwise
            if types is None
            else F.coalesce(event_type.isin(type_keys(types)), F.lit(False))
        )

    user = F.when(~F.col("user_id").isin(guests), F.col("user_id"))
    is_target = is_type_in(roles.targets, F.lit(True))
    new_reason = (
        F.when(reason.isNotNull(), reason)
        .when(F.lit(roles.targets is not None) & event_type.isNull(), NO_TYPE)
        .when(~is_target & ~is_type_in(roles.history, F.lit(True)), UNUSED_TYPE)
        .when(user.isNull(), GUEST)
    )
    is_seen = is_type_in(roles.seen, is_target) | reason.eqNullSafe(RETURN)
    return rows.withColumns(
        {"user_id": user, "is_target": is_target, "is_seen": is_seen, "reason": new_reason}
    )


def counted_rows(rows: DataFrame) -> DataFrame:
    """Select the rows that count towards their item's popularity: the kept ones, and guests'."""
    return rows.where(F.col("reason").isNull() | (F.col("reason") == GUEST))


def group_events(rows: DataFrame) -> DataFrame:
    """Merge rows with the same user, item and time. `rows` counts them, and roles are combined.

    Guests' rows are also grouped by file copy and role, so that a copy of a file adds no guest
    events.
    """
    is_guest = F.col("user_id").isNull()
    guest_keys = (
        F.when(is_guest, F.col(name)).alias(f"{name}_apart") for name in ("copy", "is_target")
    )
    roles = (F.max(role).alias(role) for role in ROLE_COLUMNS)
    events = rows.groupBy(*EVENT_KEY, *guest_keys).agg(*roles, F.count("*").alias("rows"))
    return events.select(*EVENT_KEY, *ROLE_COLUMNS, "rows")


def user_events(grouped: DataFrame) -> DataFrame:
    return grouped.where(F.col("user_id").isNotNull())


def guest_events(grouped: DataFrame) -> DataFrame:
    """Expand guests' groups to one row for each event, numbered within the group.

    Several guests may buy one item at the same time. The number tells them apart, and is the same
    if the file is given again, so that `distinct` removes the repeats.
    """
    numbers = F.explode(F.sequence(F.lit(1), "rows")).alias("number")
    return grouped.where(F.col("user_id").isNull()).select(*EVENT_KEY[1:], "is_target", numbers)


def duplicate_rows(grouped: DataFrame) -> DataFrame:
    """Make a rejected row for each input row of a user's event beyond the first."""
    reasons = F.explode(F.array_repeat(F.lit(DUPLICATE), (F.col("rows") - 1).cast("int")))
    return user_events(grouped).where("rows > 1").select(*EVENT_KEY, reasons.alias("reason"))


def hidden_rows(rows: DataFrame) -> DataFrame:
    """Select the dropped rows that still mark their item as seen, such as returns."""
    reason = F.col("reason")
    is_hidden = reason.isin(*HIDDEN_REASONS) & F.col("is_seen")
    hidden = rows.where(is_hidden & F.col("user_id").isNotNull())
    return hidden.select(*EVENT_KEY, (reason == RETURN).alias("is_return"))


def merge_events(rows: DataFrame, flags: list[str], previous: DataFrame | None) -> DataFrame:
    """Union `rows` with `previous`, one row for each event. A flag is true if any row had it."""
    if previous is not None:
        rows = rows.unionByName(previous, allowMissingColumns=True).fillna(False, flags)
    return rows.groupBy(EVENT_KEY).agg(*(F.max(name).alias(name) for name in flags))


def count_events(grouped: DataFrame) -> EventCounts:
    """Count the result of `group_events`."""
    is_user = F.col("user_id").isNotNull()
    users = grouped.groupBy("user_id").agg(
        F.count("*").alias("events"),
        F.count_if("is_target").alias("targets"),
        F.min("timestamp").alias("first"),
        F.max("timestamp").alias("last"),
        F.sum("rows").alias("rows"),
    )

    def total(name: str, condition: Column = is_user) -> Column:
        return F.coalesce(F.sum(F.when(condition, F.col(name))), F.lit(0))

    counts = users.agg(
        total("events").alias("events"),
        total("targets").alias("targets"),
        F.count("user_id").alias("users"),
        F.unix_micros(F.min(F.when(is_user, F.col("first")))).alias("first_event"),
        F.unix_micros(F.max(F.when(is_user, F.col("last")))).alias("last_event"),
        total("rows").alias("user_rows"),
        total("rows", ~is_user).alias("guest_rows"),
    )
    return EventCounts(**counts.collect()[0].asDict())
