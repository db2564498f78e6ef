"""Rank: the exact top K of the whole catalog for each moment, warm and cold items apart."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.data.arrays import to_matrix, to_micros
from thaw_core.data.schemas import SHORTLISTS
from thaw_core.data.seen import MOMENT_ORDER
from thaw_core.io import tables
from thaw_core.io.tables import Snapshot
from thaw_core.ranking.scorers import Scorer, scorer_from
from thaw_core.ranking.shortlists import shortlists, shortlists_by_blocks
from thaw_core.ranking.topk import BLOCK_ITEMS, Ranker
from thaw_core.settings import LIST_LENGTH
from thaw_core.stages import progress
from thaw_core.stages.specs.ranking import RankTask
from thaw_jobs import delta

MOMENTS_PER_PARTITION = 20_000
Batches = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class StoredCatalog:
    """The candidates, whose vectors stay in their table until they are read whole or by blocks."""

    vectors: Snapshot
    is_cold: NDArray[np.bool_]
    launches: NDArray[np.int64]
    scorer: Scorer

    @classmethod
    def of(cls, task: RankTask) -> Self:
        rows = task.inputs.catalog.read(["item", "is_cold", "launched_at"])
        rows = rows.sort_by("item")
        parameters = {
            row["name"]: np.reshape(row["values"], row["shape"])
            for row in task.inputs.scorer.read().to_pylist()
        }
        columns = rows["is_cold"].to_numpy(), to_micros(rows["launched_at"])
        return cls(task.inputs.item_vectors, *columns, scorer_from(parameters))

    @property
    def megabytes(self) -> float:
        width = to_matrix(tables.dataset(self.vectors).head(1, fragment_readahead=1)["vector"]).size
        return 4 * width * len(self.is_cold) / 2**20

    def whole(self) -> Ranker:
        return self._ranker(tables.read(self.vectors))

    def blocks(self) -> Iterator[Ranker]:
        batches = tables.dataset(self.vectors).to_batches(
            batch_size=BLOCK_ITEMS, batch_readahead=1, fragment_readahead=1
        )
        return map(self._ranker, filter(len, batches))

    def _ranker(self, rows: pa.Table | pa.RecordBatch) -> Ranker:
        rows = rows.sort_by("item")
        items, vectors = rows["item"].to_numpy(), to_matrix(rows["vector"])
        return Ranker(vectors, self.is_cold[items], self.launches[items], self.scorer, items)


def run(spark: SparkSession, task: RankTask) -> None:
    context, k = spark.sparkContext, LIST_LENGTH
    candidates, ranked = StoredCatalog.of(task), context.accumulator(0)
    is_whole = candidates.megabytes <= task.resources.broadcast_mb
    shared = context.broadcast(candidates.whole() if is_whole else candidates)

    def rank(batches: Batches) -> Iterator[pa.RecordBatch]:
        value = shared.value
        if isinstance(value, Ranker):
            found = shortlists(value, batches, k)
        else:
            found = shortlists_by_blocks(value.blocks, batches, k)
        for batch in found:
            ranked.add(len(batch))
            yield batch

    total = task.inputs.query_vectors.dataset().count_rows()
    lists = by_user(delta.read(spark, task.inputs.query_vectors), total, rank)
    with ThreadPoolExecutor(1) as background:
        writing = background.submit(delta.write, task.outputs.shortlists, lists)
        while wait([writing], timeout=1).not_done:
            progress.report(task, ranked.value, total)
        writing.result()
    shared.destroy()


def by_user(queries: DataFrame, total: int, rank: Callable[[Batches], Batches]) -> DataFrame:
    """Apply `rank` to partitions that each hold all of their users' moments, in order."""
    cores = queries.sparkSession.sparkContext.defaultParallelism
    return (
        queries.repartition(cores * max(1, -(-total // (cores * MOMENTS_PER_PARTITION))), "user_id")
        .sortWithinPartitions(*MOMENT_ORDER)
        .mapInArrow(rank, from_arrow_schema(SHORTLISTS))
    )
