"""Queries on the log's parsed rows: their roles, the guests' ids, and the items' usual texts."""

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from thaw_core.io.readers import ids
from thaw_core.io.readers.columns import LOG_TEXTS
from thaw_core.io.readers.rows import GUEST, NO_TYPE, RETURN, UNUSED_TYPE, type_keys
from thaw_core.settings import Events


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


def item_modes(rows: DataFrame) -> pa.Table:
    """Find each item's most common value in each column, among the kept rows and the guests'.

    A row of the result has `item_id`, `is_attribute`, the column's `name`, and its `values`. Every
    item has a row for each of LOG_TEXTS, whose one value may be null. The least value wins a tie.
    """

    def cell(is_attribute: bool, name: Column, values: Column) -> Column:
        flag = F.lit(is_attribute).alias("is_attribute")
        return F.struct(flag, name.alias("name"), values.alias("values"))

    def attribute(name: Column) -> Column:
        return cell(True, name, F.filter("attributes", lambda pair: pair["name"] == name)["value"])

    texts = F.array(*(cell(False, F.lit(name), F.array(name)) for name in LOG_TEXTS))
    cells = F.concat(texts, F.transform(F.array_distinct("attributes.name"), attribute))
    values = F.col("values")
    order = F.struct(values[0].isNull(), -F.col("count"), values)
    return (
        rows.where(F.col("reason").isNull() | (F.col("reason") == GUEST))
        .groupBy("item_id", *LOG_TEXTS, "attributes")
        .count()
        .repartition("item_id")
        .select("item_id", "count", F.inline(cells))
        .groupBy("item_id", "is_attribute", "name", "values")
        .agg(F.sum("count").alias("count"))
        .groupBy("item_id", "is_attribute", "name")
        .agg(F.min_by(values, order).alias("values"))
        .toArrow()
    )
