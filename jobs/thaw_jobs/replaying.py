"""What the stages of a replay share: their inputs, as each executor reads them for itself."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core.data.catalog import Catalog
from thaw_core.io import count_rows
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.replay import ReplayLog
from thaw_core.stages.specs.replaying import ReplayInputs
from thaw_core.store import nightly
from thaw_core.store.catalog import read_catalog
from thaw_core.store.nightly import ModelTables

FEWEST_REQUESTS, MOST_REQUESTS = 500, 250_000
"""For one task. Each adds up all the statistics, and holds its requests in memory."""


@dataclass(frozen=True)
class ReplayReader:
    """Reads the requests of some users."""

    inputs: ReplayInputs
    users: pc.Expression

    @cached_property
    def catalog(self) -> Catalog:
        last_event = self.inputs.clock.read_counts()[count_rows.LAST_EVENT]
        return nightly.first_seen_at(read_catalog(self.inputs.catalog), last_event)

    @cached_property
    def requests(self) -> pa.Table:
        return nightly.read_requests(self.inputs.requests, self.users)

    def model(self, run: str) -> ModelTables:
        inputs = self.inputs
        parts = inputs.query_vectors, inputs.item_vectors, inputs.calibration
        return ModelTables(*(tables.get(run) for tables in parts))

    def replay(self, ranker: RankerParameters, is_frozen: bool = False) -> ReplayLog:
        """If it `is_frozen`, the fit at the cut is its only refresh."""
        with_neighbours = any(signal.reads_neighbours for signal in ranker.signals)
        statistics = nightly.read_statistics(self.inputs.statistics, with_neighbours)
        if is_frozen:
            cut = self.inputs.clock.read_counts()[count_rows.CUT]
            statistics = statistics.filter(pc.equal(statistics["refresh"].cast(pa.int64()), cut))
        return ReplayLog(self.requests, statistics, ranker.allow_repeats)


def user_ranges(spark: SparkSession, requests: int) -> DataFrame:
    """One partition for each range of users' hashes, from `low` to `high`. Each core gets some."""
    cores = spark.sparkContext.defaultParallelism
    count = min(cores * (requests // (cores * MOST_REQUESTS) + 1), requests // FEWEST_REQUESTS + 1)
    bounds = (F.col("id") / count).alias("low"), ((F.col("id") + 1) / count).alias("high")
    return spark.range(count, numPartitions=count).select(*bounds)
