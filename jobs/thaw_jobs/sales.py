"""Adds up the shards' sales to the item statistics of a replay or a refresh."""

from pyspark import RDD
from pyspark.sql import SparkSession

from thaw_core.stages.tables import StatisticsTable
from thaw_core.timelines.sales import CHUNK_SALES, Refreshes, ShardSales, add_up
from thaw_jobs import exchange


def write_statistics(
    spark: SparkSession,
    table: StatisticsTable,
    sales: RDD[ShardSales],
    count: int,
    refreshes: Refreshes,
    with_neighbours: bool,
) -> None:
    """Shuffle the partial sums of `count` sales by item. Without neighbours those are null."""
    partitions = sales.getNumPartitions()
    if with_neighbours:
        partitions = exchange.partitions_for(spark, count, CHUNK_SALES)
    partial = sales.flatMap(lambda some: some.statistics(refreshes, with_neighbours))
    by_item = exchange.regroup(
        partial, partitions, lambda rows: rows["item"].to_numpy() % partitions
    )
    exchange.write(by_item, {table: lambda rows: [add_up(rows, with_neighbours)]})
