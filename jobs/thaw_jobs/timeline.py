"""The order of events, and what each one's user had done before it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

_BUCKETS = 4096


@dataclass(frozen=True)
class Span:
    """When a log's events are, in microseconds."""

    count: int
    first: int
    last: int
    """The log's end. An event that is dated in the future has a wrong clock, and is left out."""
    very_last: int
    future: int
    """How many events are dated in the future."""

    @classmethod
    def of(cls, events: DataFrame, now: datetime) -> Self:
        micros, is_future = F.unix_micros("timestamp"), F.col("timestamp") > now
        count, first, last, very_last, future = events.agg(
            F.count("*"),
            F.min(micros),
            F.max(F.when(~is_future, micros)),
            F.max(micros),
            F.count_if(is_future),
        ).collect()[0]
        if 2 * future > count:  # then it is the log that is set in the future
            last, future = very_last, 0
        return cls(count, first, last, very_last, future)


def latest_times(events: DataFrame, span: Span) -> list[int]:
    """The times of the last 0.1% of the events, latest first. Any but the last may be wrong."""
    doubted = min(max(2, span.count // 1000), span.count // 10, 10_000)
    micros = F.unix_micros("timestamp")
    latest = events.where(micros <= span.last).select(micros.alias("micros"))
    return [row.micros for row in latest.orderBy(F.desc("micros")).limit(doubted + 1).collect()]


def keyed(seed: int, purpose: str, *columns: Column | str) -> Column:
    """The randomness of a row: a hash of the seed and of the row's key."""
    return F.xxhash64(F.lit(seed), F.lit(purpose), *columns)


def uniform(key: Column) -> Column:
    """A key as a number in [0, 1)."""
    return F.shiftrightunsigned(key, 11) / 2.0**53


def time_at(events: DataFrame, index: int, first: int, last: int) -> int:
    """The time, in microseconds, of the event at this index in time order.

    It narrows the span from `first` to `last` by histograms, so no event reaches the driver.
    """
    micros = F.unix_micros("timestamp")
    while first < last:
        width = (last - first) // _BUCKETS + 1
        bucket = F.call_function("div", micros - first, F.lit(width))
        spans = events.where(micros.between(first, last)).groupBy(bucket)
        for _, count, low, high in sorted(
            spans.agg(F.count("*"), F.min(micros), F.max(micros)).collect()
        ):
            first, last = low, high
            if index < count:
                break
            index -= count
    return first


def in_order(events: DataFrame, seed: int) -> DataFrame:
    """Add each event's `position` among its user's events. A hash orders those of one moment."""
    order = Window.partitionBy("user_id").orderBy(
        "timestamp", keyed(seed, "moment", "user_id", "item_id", "timestamp"), "item_id"
    )
    return events.withColumn("position", F.row_number().over(order) - 1)


def with_history(events: DataFrame, column: str, length: int) -> DataFrame:
    """One row for each user and moment, with the last `length` values from earlier moments."""
    user = Window.partitionBy("user_id").orderBy("position")
    earlier = F.collect_list(column).over(user.rowsBetween(-length, -1))
    opens_moment = ~F.lag("timestamp").over(user).eqNullSafe(F.col("timestamp"))
    rows = events.withColumns({"history": earlier, "opens_moment": opens_moment})
    return rows.where("opens_moment").select("user_id", "timestamp", "history")


def titled_histories(ordered: DataFrame, titled: DataFrame, length: int) -> DataFrame:
    """Each moment's `history` and `history_titles`, where it has an item with a title."""
    titles = titled.select("item_id", F.struct("item_id", "title").alias("titled"))
    return (
        with_history(ordered.join(titles, "item_id", "left"), "titled", length)
        .where(F.size("history") > 0)
        .withColumn("history_titles", F.col("history.title"))
        .withColumn("history", F.col("history.item_id"))
    )
