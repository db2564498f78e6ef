"""Rank: the exact top K of the whole catalog for each moment, warm and cold items apart."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core import progress, tables
from thaw_core.schemas import SHORTLISTS, to_matrix, to_micros
from thaw_core.scorers import scorer_from
from thaw_core.seen import MOMENT_ORDER
from thaw_core.settings import LIST_LENGTH
from thaw_core.shortlists import shortlists
from thaw_core.tasks import Task
from thaw_core.topk import Ranker
from thaw_jobs import delta

MOMENTS_PER_PARTITION = 10_000


def run(spark: SparkSession, task: Task) -> None:
    context, k = spark.sparkContext, task.params.get("k", LIST_LENGTH)
    ranker, ranked = context.broadcast(read_ranker(task)), context.accumulator(0)

    def rank(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in shortlists(ranker.value, batches, k):
            ranked.add(len(batch))
            yield batch

    total = tables.dataset(task.inputs["query_vectors"]).count_rows()
    wave = int(spark.conf.get("spark.sql.shuffle.partitions") or 1)
    lists = (
        delta.read(spark, task, "query_vectors")
        .repartition(wave * (total // (wave * MOMENTS_PER_PARTITION) + 1), "user_id")
        .sortWithinPartitions(*MOMENT_ORDER)
        .mapInArrow(rank, from_arrow_schema(SHORTLISTS))
    )
    with ThreadPoolExecutor(1) as background:
        writing = background.submit(delta.write, task, "shortlists", lists)
        while wait([writing], timeout=1).not_done:
            progress.report(task, ranked.value, total)
        writing.result()
    ranker.destroy()


def read_ranker(task: Task) -> Ranker:
    catalog = tables.read(task.inputs["catalog"], ["item", "is_cold", "launched_at"]).sort_by(
        "item"
    )
    parameters = {
        row["name"]: np.reshape(row["values"], row["shape"])
        for row in tables.read(task.inputs["scorer"]).to_pylist()
    }
    return Ranker(
        to_matrix(tables.read(task.inputs["item_vectors"]).sort_by("item")["vector"]),
        catalog["is_cold"].to_numpy(),
        to_micros(catalog["launched_at"]),
        scorer_from(parameters),
    )
