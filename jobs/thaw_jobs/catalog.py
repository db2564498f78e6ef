"""A split's candidates and their popularity. Popularity counts users, so a bot has one vote."""

from dataclasses import dataclass
from typing import Self

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from thaw_jobs.timeline import Span, keyed, latest_times, time_at

RECENT_HALF_LIFE = 1 / 16
MAX_REPEATS = 5
"""Models train on this many of a user's latest targets on one item, and as many other events."""
RUNAWAY_SHARE, RUNAWAY_LEAD = 0.1, 20
"""A runaway item has this share of all votes, and this many times the mean item's."""


def count_votes(events: DataFrame, guests: DataFrame) -> DataFrame:
    """A row for each user and item, dated at their latest event, and for each sale to a guest."""
    by_role = (F.count_if(role) for role in (F.col("is_target"), ~F.col("is_target")))
    targets, others = (F.least(count, F.lit(MAX_REPEATS)) for count in by_role)
    votes = events.groupBy("user_id", "item_id").agg(
        F.max("timestamp").alias("timestamp"),
        F.min("timestamp").alias("first_event"),
        F.count("*").alias("events"),
        (targets + others).alias("training_events"),
    )
    sales = guests.where("is_target").select(
        "item_id",
        "timestamp",
        F.col("timestamp").alias("first_event"),
        F.lit(1).alias("events"),
        F.lit(0).alias("training_events"),
    )
    return votes.drop("user_id").unionByName(sales)


def with_few_repeats(events: DataFrame, order: Column, *apart: str) -> DataFrame:
    """Keep the first MAX_REPEATS of a user's events on an item, for each value of `apart`."""
    repeat = F.row_number().over(Window.partitionBy("user_id", "item_id", *apart).orderBy(order))
    return events.withColumn("repeat", repeat).where(f"repeat <= {MAX_REPEATS}").drop("repeat")


def ordinary_events(events: DataFrame) -> DataFrame:
    """The events that are neither a bot's many repeats nor on a runaway item."""
    kept = with_few_repeats(events, F.asc("timestamp"))
    return kept.where(~F.col("item_id").isin(list(runaway_items(kept, kept.count()))))


def runaway_items(votes: DataFrame, total: int) -> dict[str, int]:
    """The votes of each runaway bestseller, which is left out when the time scale is measured."""
    sales = votes.groupBy("item_id").count()
    large = sales.where(F.col("count") > RUNAWAY_SHARE * total).collect()
    mean = total / sales.count() if large else 0
    return {item: count for item, count in large if count > RUNAWAY_LEAD * mean}


@dataclass(frozen=True)
class Clock:
    """Measures how old events are, in a unit that suits a log of any span."""

    present: int
    median_age: int
    """Of a vote, in microseconds."""

    @classmethod
    def at_end(cls, votes: DataFrame, span: Span, runaways: dict[str, int]) -> Self:
        """The present is the log's end, less a few votes: a wrong date would age all others.

        `span` is that of the votes.
        """
        present = latest_times(votes, span)[-1] + 1
        usual = votes.where(~F.col("item_id").isin(list(runaways)))
        count = span.count - sum(runaways.values())
        median = time_at(usual, count // 2, span.first, span.very_last) if count else present
        return cls(present, max(1, present - median))

    def age(self, micros: Column | None = None) -> Column:
        """The age of a time in median ages. By default it is that of the row's timestamp."""
        micros = F.unix_micros("timestamp") if micros is None else micros
        return F.greatest(self.present - micros, F.lit(0)) / self.median_age


def make_catalog(items: DataFrame, votes: DataFrame, clock: Clock, seed: int) -> DataFrame:
    """Every candidate, numbered in hash order, with its popularity."""
    weight = F.pow(0.5, clock.age() / RECENT_HALF_LIFE)
    sales = votes.groupBy("item_id").agg(
        F.sum("events").alias("events"),
        F.sum("training_events").alias("training_events"),
        F.count("*").alias("users"),
        # Whole numbers add up to the same sum in any order.
        (F.sum(F.round(weight * 10**6).cast("long")) / 10**6).alias("recent_events"),
        clock.age(F.unix_micros(F.min("first_event"))).alias("age"),
        F.min("first_event").alias("first_event"),
    )
    return (
        items.join(sales, "item_id", "left")
        .fillna(0, ["events", "training_events", "users", "recent_events", "age"])
        .withColumns({"item": item_number(seed), "is_cold": F.col("events") == 0})
    )


def item_number(seed: int) -> Column:
    """An item's position in seeded-hash order, which settles ties."""
    return F.row_number().over(Window.orderBy(keyed(seed, "item", "item_id"), "item_id")) - 1
