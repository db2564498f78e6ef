"""Requests: today's catalog and item statistics, and each user's history up to now."""

import numpy as np
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from thaw_core.data.times import as_micros
from thaw_core.stages.specs.ranking import RequestsTask
from thaw_core.timelines.histories import LatestHistories
from thaw_core.timelines.sales import Refreshes, Schedule, ShardSales
from thaw_core.timelines.times import TimeSummary
from thaw_jobs import exchange
from thaw_jobs.catalog import NumberedItems
from thaw_jobs.sales import write_statistics
from thaw_jobs.shards import by_user


def run(spark: SparkSession, task: RequestsTask) -> None:
    log, params, outputs = task.inputs, task.params, task.outputs
    items = NumberedItems.read(log.items, params.seed, "is_listed", "is_available")
    ids, now, schedule = items.ids, as_micros(params.now), Schedule(params.every)
    tables = {"events": log.interactions, "hidden": log.hidden, "guests": log.guest_events}
    shards = exchange.kept(by_user(spark, tables, ids, params.seed))
    sales = exchange.kept(shards.map(lambda shard: ShardSales.of(shard, ids, params.seed)))
    size = len(ids)
    sold, of_items = exchange.total(
        sales.map(lambda some: (TimeSummary.of(some.time, now), np.bincount(some.item, None, size)))
    )
    # An item that `is_listable` is still listed only from its launch.
    is_available = items.values["is_available"].fill_null(True)
    is_listable = pc.and_kleene(items.values["is_listed"], is_available)
    items.write(outputs.catalog, {"is_cold": of_items == 0, "is_listable": is_listable})
    as_of = schedule.after_all(sold)
    refreshes = Refreshes(schedule, as_of, as_of)
    write_statistics(
        spark, outputs.statistics, sales, sold.count, refreshes, params.with_neighbours
    )
    exchange.write(
        shards.map(lambda shard: LatestHistories.of(shard, params.split)),
        {
            outputs.moments: lambda histories: histories.requests(now, params.seed),
            outputs.cold_users: lambda histories: [histories.cold_users()],
        },
    )
