"""Statistics: all that a replay needs of the log, in tables that grow with its events alone."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import RDD
from pyspark.sql import SparkSession

from thaw_core.io import count_rows
from thaw_core.stages import parts
from thaw_core.stages.specs.replaying import StatisticsTask
from thaw_core.store.nightly import users_between
from thaw_core.timelines.events import NEVER, UserShard
from thaw_core.timelines.histories import replayed_requests
from thaw_core.timelines.sales import (
    Refreshes,
    Schedule,
    ShardSales,
    event_counts,
    with_sales_so_far,
)
from thaw_core.timelines.times import TimeSummary
from thaw_jobs import exchange
from thaw_jobs.sales import write_statistics
from thaw_jobs.shards import by_user


def run(spark: SparkSession, task: StatisticsTask) -> None:
    inputs, params, outputs = task.inputs, task.params, task.outputs
    schedule, cut = Schedule(params.every), inputs.counts.read_counts()[count_rows.CUT]
    end = inputs.served.read_counts()[count_rows.CUT] if inputs.served else NEVER
    ids = inputs.catalog.read(["item", "item_id"]).sort_by("item")["item_id"].combine_chunks()
    log = {"events": inputs.interactions, "guests": inputs.guest_events, "queries": inputs.queries}
    shards = exchange.kept(by_user(spark, log, ids, params.seed, end))
    sales = exchange.kept(shards.map(lambda shard: ShardSales.of(shard, ids, params.seed)))
    count, sold = exchange.total(
        sales.map(lambda some: (len(some.time), TimeSummary.of(some.time[some.time < cut])))
    )
    # The fit at the cut is the first refresh.
    refreshes = Refreshes(schedule, cut, schedule.after_all(sold), cut)
    write_statistics(spark, outputs.statistics, sales, count, refreshes, params.with_neighbours)

    def requests(shard: UserShard) -> Iterator[pa.Table]:
        asked = users_between(shard.low, shard.high) & ~pc.field("is_probe")
        return replayed_requests(shard, parts.in_pieces(inputs.moments.dataset(), where=asked))

    exchange.write(shards, {outputs.requests: requests})
    write_queries(spark, task, shards, schedule, cut)
    trained = exchange.total(shards.map(lambda s: TimeSummary.of(s.events.before(cut).time)))
    outputs.clock.write_counts({count_rows.CUT: cut, count_rows.LAST_EVENT: trained.last or cut})


def write_queries(
    spark: SparkSession, task: StatisticsTask, shards: RDD[UserShard], schedule: Schedule, cut: int
) -> None:
    """Bring each item's queries and counts of events together."""
    count, table = shards.getNumPartitions(), task.inputs.queries

    def send(named: exchange.Named) -> Iterator[exchange.Addressed]:
        return exchange.scatter(*named, named[1]["item"].to_numpy() % count)

    def joined(arrived: tuple[int, dict[str, pa.Table]]) -> Iterator[pa.Table]:
        if "queries" in (rows := arrived[1]):
            yield with_sales_so_far(rows["queries"], rows["counts"], schedule, cut)

    queries = exchange.scan(spark, {"queries": table}, table.SCHEMA.names, count)
    counts = shards.map(lambda shard: ("counts", event_counts(shard, schedule, cut)))
    by_item = exchange.shuffle(queries.flatMap(send) + counts.flatMap(send), count)
    exchange.write(by_item, {task.outputs.queries: joined})
