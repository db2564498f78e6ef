"""The one shuffle by user that a stage needs, and the passes over its shards that several share."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import RDD
from pyspark.sql import SparkSession

from thaw_core.stages.tables import Table
from thaw_core.timelines import times
from thaw_core.timelines.events import NEVER, UserShard, draws, numbered
from thaw_core.timelines.times import TimeHistogram
from thaw_jobs import exchange

SHARD_ROWS = 10**6
_COLUMNS = ("user_id", "item_id", "timestamp", "is_target", "is_seen", "is_return")


def by_user(
    spark: SparkSession,
    tables: Mapping[str, Table],
    item_ids: pa.Array,
    seed: int,
    end: int = NEVER,
) -> RDD[UserShard]:
    """One shard for each range of the users' draws, with the rows before `end` on these items.

    `tables` are named as the fields of UserShard, and an item is its position in `item_ids`.
    """
    size = sum(table.dataset().count_rows() for table in tables.values())
    count = exchange.partitions_for(spark, size, SHARD_ROWS)
    bounds = np.arange(count + 1) / count

    def send(named: exchange.Named) -> Iterator[exchange.Addressed]:
        name, rows = named[0], numbered(named[1], item_ids, end)
        if name == "guests":
            return exchange.scatter(name, rows, np.arange(len(rows)) % count)
        users = rows["user_id"].combine_chunks().dictionary_encode()
        shards = np.searchsorted(bounds, draws(users.dictionary, seed), "right") - 1
        return exchange.scatter(name, rows, shards[users.indices.to_numpy()])

    def sort(arrived: tuple[int, dict[str, pa.Table]]) -> UserShard:
        number, rows = arrived
        return UserShard.of(rows, seed, bounds[number], bounds[number + 1])

    sent = exchange.scan(spark, tables, _COLUMNS, count).flatMap(send)
    return exchange.shuffle(sent, count).map(sort)


def value_at(values: RDD[NDArray[np.int64]], index: int, first: int, last: int) -> int:
    """The value at this index in sorted order, given bounds for all of them."""

    def histogram(low: int, high: int) -> TimeHistogram:
        return exchange.total(values.map(lambda some: TimeHistogram.of(some, low, high)))

    return times.value_at(index, first, last, histogram)
