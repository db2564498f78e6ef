"""The item statistics that the nightly ranker reads, for a replay and for a real refresh alike.

A user's first event on an item is its one sale to them, so no bot can make a trend.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from thaw_core.data.schemas import SALES_COLUMNS, STATISTICS
from thaw_core.data.times import DAY
from thaw_core.nightly import cooccurrence
from thaw_jobs.timeline import Span, keyed, latest_times

STRAY_DAYS = 30
"""A few last events that are this long after the others are taken to have a wrong date."""


@dataclass(frozen=True)
class Schedule:
    """Refreshes at the multiples of a period. Times are in microseconds."""

    every: timedelta

    @property
    def period(self) -> int:
        return self.every // timedelta(microseconds=1)

    def last(self, micros: Column) -> Column:
        """The refresh at or before a time."""
        return micros - F.pmod(micros, F.lit(self.period))

    def next(self, micros: Column) -> Column:
        """The first refresh that sees an event of this time."""
        return self.last(micros) + self.period

    def after_all(self, sales: DataFrame, now: datetime) -> int:
        """The first refresh that sees all of these sales, but for those with a wrong date."""
        span = Span.of(sales, now)
        times = latest_times(sales, span) if span.count else [0]
        end = next(time for time in times if time - times[-1] <= STRAY_DAYS * DAY)
        return end - end % self.period + self.period


def first_sales(events: DataFrame, guests: DataFrame, catalog: DataFrame) -> DataFrame:
    """A row for each user and item, and one with no user for each sale to a guest."""
    firsts = events.groupBy("user_id", "item_id").agg(F.min("timestamp").alias("timestamp"))
    of_guests = guests.where("is_target").select("item_id", "timestamp")
    sales = firsts.unionByName(of_guests, allowMissingColumns=True)
    return sales.join(catalog.select("item_id", "item"), "item_id")


def item_statistics(
    sales: DataFrame, refresh: Column, as_of: Column, with_neighbours: bool, seed: int
) -> DataFrame:
    """Rows of STATISTICS.

    Args:
        sales: From `first_sales`.
        refresh: For each sale, when it starts to count, in microseconds.
        as_of: For each sale, the time to which it is decayed. It is the same within a refresh.
        with_neighbours: If not, the co-occurrence columns are null.
        seed: For the order within a moment.
    """
    time = F.least(F.unix_micros("timestamp"), as_of - 1)
    sales = sales.withColumns({"refresh": refresh, "as_of": as_of, "age": as_of - time})
    decayed = (
        F.sum(F.pow(0.5, F.col("age") / (days * DAY))).alias(name)
        for days, name in SALES_COLUMNS.items()
    )
    rows = sales.groupBy("refresh", "as_of", "item").agg(
        F.count("*").alias("users"),
        F.min(F.col("as_of") - F.col("age")).alias("first_sale"),
        *decayed,
    )
    if with_neighbours:
        # An item also gains neighbours at a refresh in which it had no sale.
        rows = rows.join(_neighbours(sales, seed), ["refresh", "as_of", "item"], "full")
        rows = rows.fillna(0, ["users", *SALES_COLUMNS.values()])
    for name, kind in (("neighbours", "int"), ("weights", "double")):
        value = F.coalesce(name, F.array()) if with_neighbours else F.lit(None)
        rows = rows.withColumn(name, value.cast(f"array<{kind}>"))
    times = {name: F.timestamp_micros(name) for name in ("refresh", "as_of", "first_sale")}
    rows = rows.withColumns(times | {"buyers": F.lit(None).cast("array<double>")})
    return rows.select(STATISTICS.names)


def _neighbours(sales: DataFrame, seed: int) -> DataFrame:
    """Each item's decayed count of pairs with each other. A pair is dated at its later sale."""
    order = "timestamp", keyed(seed, "moment", "user_id", "item_id", "timestamp"), "item_id"
    window = Window.partitionBy("user_id").orderBy(*order).rowsBetween(-cooccurrence.WINDOW, -1)
    weight = F.pow(0.5, F.col("age") / cooccurrence.HALF_LIFE)
    both_ways = (
        F.struct(F.col(one).alias("item"), F.col(other).alias("other"))
        for one, other in (("item", "earlier"), ("earlier", "item"))
    )
    return (
        sales.where("user_id is not null")
        .withColumn("before", F.collect_list("item").over(window))
        .select("refresh", "as_of", "age", "item", F.explode("before").alias("earlier"))
        .select("refresh", "as_of", weight.alias("weight"), F.inline(F.array(*both_ways)))
        .repartition("item")
        .groupBy("refresh", "as_of", "item", "other")
        .agg(F.sum("weight").alias("weight"))
        .groupBy("refresh", "as_of", "item")
        .agg(F.sort_array(F.collect_list(F.struct("other", "weight"))).alias("pairs"))
        .withColumns({"neighbours": F.col("pairs.other"), "weights": F.col("pairs.weight")})
        .drop("pairs")
    )
