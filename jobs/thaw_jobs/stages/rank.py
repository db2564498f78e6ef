"""Rank: the exact top K of the whole catalog for each moment, warm and cold items apart.

A Spark task reads the moments of a range of users and the item vectors, and writes its shortlists.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from thaw_core.data.arrays import to_matrix, to_micros
from thaw_core.data.seen import MOMENT_ORDER
from thaw_core.ranking.scorers import scorer_from
from thaw_core.ranking.shortlists import shortlists
from thaw_core.ranking.topk import Ranker
from thaw_core.settings import LIST_LENGTH
from thaw_core.stages import parts, progress
from thaw_core.stages.specs.ranking import RankTask
from thaw_core.store.nightly import users_between
from thaw_jobs import exchange
from thaw_jobs.mapping import task_count

FEWEST_MOMENTS, MOST_MOMENTS = 500, 20_000
"""For one task, which holds its moments in memory."""


def run(spark: SparkSession, task: RankTask) -> None:
    total = task.inputs.query_vectors.dataset().count_rows()
    count = task_count(spark, total, MOST_MOMENTS, FEWEST_MOMENTS)
    numbers = spark.sparkContext.parallelize(range(count), count)
    ranked = spark.sparkContext.accumulator(0)

    def rank(number: int) -> Iterator[pa.Table]:
        users = users_between(number / count, (number + 1) / count)
        moments = task.inputs.query_vectors.read(where=users)
        if len(moments):
            moments = moments.sort_by([(name, "ascending") for name in MOMENT_ORDER])
            yield shortlists(read_rankers(task, len(moments["vector"][0])), moments, LIST_LENGTH)
            ranked.add(len(moments))

    with ThreadPoolExecutor(1) as background:
        writing = background.submit(
            lambda: exchange.write(numbers, {task.outputs.shortlists: rank})
        )
        while wait([writing], timeout=1).not_done:
            progress.report(task, ranked.value, total)
    writing.result()


def read_rankers(task: RankTask, width: int) -> Iterator[Ranker]:
    """One ranker of the whole catalog or, if its vectors are too large, one for each block."""
    catalog = task.inputs.catalog.read(["item", "is_cold", "launched_at"]).sort_by("item")
    is_cold, launches = catalog["is_cold"].to_numpy(), to_micros(catalog["launched_at"])
    arrays = task.inputs.scorer.read().to_pylist()
    scorer = scorer_from({row["name"]: np.reshape(row["values"], row["shape"]) for row in arrays})
    vectors = task.inputs.item_vectors.dataset()
    is_whole = 4 * width * len(catalog) <= task.resources.broadcast_mb * 2**20
    for block in [vectors.to_table()] if is_whole else parts.in_pieces(vectors):
        rows = block.sort_by("item")
        items = rows["item"].to_numpy()
        yield Ranker(to_matrix(rows["vector"]), is_cold[items], launches[items], scorer, items)
