"""Sample: pick training queries, and draw cold candidates for the judge to compare in pairs."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from thaw_core.data.keys import xxhash64
from thaw_core.io import count_rows
from thaw_core.settings import QUERIES_PER_BATCH
from thaw_core.stages.specs.training import SampleTask
from thaw_core.timelines.events import chunks
from thaw_core.timelines.sampling import TitledItems, sample_queries, with_candidates
from thaw_jobs import exchange
from thaw_jobs.shards import by_user, value_at

_RANKS = 2**53


def run(spark: SparkSession, task: SampleTask) -> None:
    settings, seed, inputs, pairs = (
        task.params.sample,
        task.params.seed,
        task.inputs,
        task.outputs.pairs,
    )
    items = TitledItems.of(inputs.catalog.read(list(TitledItems.COLUMNS)))
    if len(items.pool(is_cold=True)) < 2:
        pairs.write(pairs.SCHEMA.empty_table())
        return
    cut = inputs.counts.read_counts()[count_rows.CUT]
    shards = by_user(spark, {"events": inputs.interactions}, items.ids, seed, cut)
    queries = exchange.kept(shards.map(lambda shard: sample_queries(shard, items, settings, seed)))
    count, highest = exchange.total(queries.map(len)), _RANKS
    if 0 < settings.max_queries < count:
        count = settings.max_queries
        highest = value_at(queries.map(_ranks), count - 1, 0, _RANKS)
    batches, partitions = max(1, -(-count // QUERIES_PER_BATCH)), shards.getNumPartitions()

    def batched(rows: pa.Table) -> pa.Table:
        rows = rows.filter(_ranks(rows) <= highest)
        # A user's histories that start alike stay together, so the judge reads that part once.
        oldest = pc.list_element(rows["history"], 0).to_numpy()
        hashes = xxhash64(rows["user_id"].combine_chunks(), oldest)
        return rows.append_column("batch", [hashes % batches])

    def described(rows: pa.Table) -> Iterator[pa.Table]:
        rows = rows.sort_by("batch")
        return (
            with_candidates(rows[part], items, settings.candidates) for part in chunks(len(rows))
        )

    # A judge reads a few batches at a time.
    by_batch = exchange.regroup(
        queries.map(batched),
        partitions,
        lambda rows: rows["batch"].to_numpy() * partitions // batches,
    )
    exchange.write(by_batch, {pairs: described})


def _ranks(queries: pa.Table) -> NDArray[np.int64]:
    """The keys as whole numbers below _RANKS, in the order of `uniform`."""
    return (queries["key"].to_numpy() >> 11) % _RANKS
