"""Statistics: all that a replay needs of the log, in tables that grow with its events alone."""

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from thaw_core.data.times import DAY, as_datetime
from thaw_core.io import count_rows
from thaw_core.stages.specs.replaying import StatisticsTask
from thaw_jobs import delta
from thaw_jobs.histories import at_next_request, sorted_events
from thaw_jobs.sales import Schedule, first_sales, item_statistics


def run(spark: SparkSession, task: StatisticsTask) -> None:
    inputs, params, schedule = task.inputs, task.params, Schedule(task.params.every)
    events, guests, catalog, moments, queries = (
        delta.read(spark, table)
        for table in (
            inputs.interactions,
            inputs.guest_events,
            inputs.catalog,
            inputs.moments,
            inputs.queries,
        )
    )
    cut, micros = inputs.counts.read_counts()[count_rows.CUT], F.unix_micros("timestamp")
    if inputs.served:
        end = inputs.served.read_counts()[count_rows.CUT]
        events, guests = events.where(micros < end), guests.where(micros < end)
    sales = first_sales(events, guests, catalog).cache()
    # The fit at the cut is the first refresh.
    at_the_cut = schedule.after_all(sales.where(micros < cut), as_datetime(cut))
    refresh = F.when(micros < cut, cut).otherwise(schedule.next(micros))
    as_of = F.when(micros < cut, at_the_cut).otherwise(schedule.next(micros))
    statistics = item_statistics(sales, refresh, as_of, params.with_neighbours, params.seed)
    (last_event,) = events.where(micros < cut).agg(F.max(micros)).collect()[0]
    numbered = events.join(catalog.select("item_id", "item"), "item_id")
    delta.write(task.outputs.statistics, statistics)
    delta.write(
        task.outputs.requests, with_events(moments.where("not is_probe"), numbered), by="draw"
    )
    sold = events.select("item_id", "timestamp").union(
        guests.where("is_target").select("item_id", "timestamp")
    )
    delta.write(task.outputs.queries, with_sales_so_far(queries, sold, schedule, cut))
    task.outputs.clock.write_counts({count_rows.CUT: cut, count_rows.LAST_EVENT: last_event or cut})


def with_events(moments: DataFrame, events: DataFrame) -> DataFrame:
    """Add the events of each moment's user since their previous moment."""
    moment = ["user_id", "timestamp"]
    added = (
        at_next_request(events, moments)
        .groupBy(moment)
        .agg(sorted_events("event_time").alias("events"))
    )
    columns = {"new_items": F.col("events.item"), "new_times": F.col("events.time")}
    return moments.join(added, moment).withColumns(columns).drop("events")


def with_sales_so_far(
    queries: DataFrame, events: DataFrame, schedule: Schedule, cut: int
) -> DataFrame:
    """Add the events of each query's item before the last refresh, and the weeks since the cut."""
    micros = F.unix_micros("timestamp")
    period = schedule.last(micros).alias("period")
    so_far = F.sum("count").over(Window.partitionBy("item_id").orderBy("period")) - F.col("count")
    counts = (
        events.groupBy("item_id", period).count().select("item_id", "period", so_far.alias("sales"))
    )
    week = F.floor((micros - cut) / (7 * DAY)).alias("week")
    return queries.select("*", period, week).join(counts, ["item_id", "period"]).drop("period")
