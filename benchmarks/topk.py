"""Exact top-50 on local Spark: thaw, MLlib's recommendForAllUsers, and the bare matrix product.

python benchmarks/topk.py [--openblas LIBRARY]

All read the same cached vectors, and their results are computed and dropped. Each figure is the
best of several tries, and MLlib's is also the best of its block sizes. Give MLlib a native BLAS
with --openblas; without one it uses Java's vector instructions.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyspark.ml.recommendation import ALS, ALSModel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from threadpoolctl import threadpool_limits

from thaw.engines import jars, spark
from thaw_core.data.arrays import to_lists, to_matrix
from thaw_core.data.schemas import SHORTLISTS
from thaw_core.ranking.scorers import DotProduct
from thaw_core.ranking.shortlists import shortlists
from thaw_core.ranking.topk import Ranker
from thaw_core.settings import Resources
from thaw_jobs.session import get_session

USERS, ITEMS, WIDTH, K = 40_000, 50_000, 64, 50
TILE = 512
BLOCK_SIZES = (4096, 16384, 65536)


def seconds(work: Callable[[], object], tries: int) -> float:
    """Return the best time of several tries."""
    took = []
    for _ in range(tries):
        started = time.perf_counter()
        work()
        took.append(time.perf_counter() - started)
    return min(took)


def compute_and_discard(rows: DataFrame) -> None:
    rows.write.format("noop").mode("overwrite").save()


def multiply(users: np.ndarray, items: np.ndarray) -> None:
    """Multiply in tiles that fit the CPU cache, which is faster than one large product."""
    tile = np.empty((TILE, TILE), np.float32)
    for start in range(0, len(users), TILE):
        across = users[start : start + TILE].T.copy()
        for first in range(0, len(items), TILE):
            block = items[first : first + TILE]
            np.matmul(block, across, out=tile[: len(block), : across.shape[1]])


def als_model(engine: SparkSession, users: DataFrame, items: DataFrame, folder: Path) -> ALSModel:
    """Return an ALS model with these factors. MLlib builds one only by fitting or loading."""
    ratings = engine.createDataFrame([(0, 0, 1.0)], "user int, item int, rating float")
    ALS(rank=WIDTH, maxIter=1, numUserBlocks=1, numItemBlocks=1).fit(ratings).save(str(folder))
    users.write.parquet(str(folder / "userFactors"), mode="overwrite")
    items.write.parquet(str(folder / "itemFactors"), mode="overwrite")
    model = ALSModel.load(str(folder))
    compute_and_discard(model.userFactors.cache())
    compute_and_discard(model.itemFactors.cache())
    return model


def compare(engine: SparkSession, temp: Path) -> dict[str, float]:
    rng, context = np.random.default_rng(0), engine.sparkContext
    users, items = (rng.standard_normal((n, WIDTH), np.float32) for n in (USERS, ITEMS))
    user_rows, item_rows = (
        engine.createDataFrame(
            pa.table({"id": np.arange(len(each), dtype=np.int32), "features": to_lists(each)})
        ).repartition(context.defaultParallelism)
        for each in (users, items)
    )
    queries = user_rows.select(
        F.col("id").cast("string").alias("user_id"),
        F.timestamp_micros(F.lit(0)).alias("timestamp"),
        *(F.lit(False).alias(name) for name in ("is_probe", "is_fallback")),
        *(F.array().cast("array<int>").alias(name) for name in ("newly_seen", "targets")),
        F.col("features").alias("vector"),
    ).cache()

    def ranker() -> Ranker:
        return Ranker(items, np.zeros(ITEMS, bool), np.zeros(ITEMS, int), DotProduct())

    def thaw_job() -> DataFrame:
        shared = context.broadcast(ranker())

        def rank(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield from shortlists([shared.value], pa.Table.from_batches(batches), K).to_batches()

        return queries.mapInArrow(rank, from_arrow_schema(SHORTLISTS))

    def product_job() -> DataFrame:
        shared = context.broadcast(items)

        def only_multiply(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                multiply(to_matrix(batch["vector"]), shared.value)
            return iter(())

        return queries.mapInArrow(only_multiply, from_arrow_schema(SHORTLISTS))

    ours = {int(row.user_id): row.warm_items for row in thaw_job().collect()}
    found = {"thaw": np.inf, "the bare product, in the same Spark job": np.inf}
    for _ in range(8):
        for name, job in zip(found, (thaw_job, product_job), strict=True):
            found[name] = min(found[name], seconds(lambda: compute_and_discard(job()), 1))  # noqa: B023
    times, seen = np.zeros(USERS, int), [np.empty(0, np.int32)] * USERS
    for name, work in (
        ("thaw's ranking", lambda: ranker().rank(users, times, seen, K)),
        ("the bare product", lambda: multiply(users, items)),
    ):  # on one core, as if the cores shared it perfectly
        found[f"{name}, with no Spark"] = seconds(work, 3) / context.defaultParallelism
    model = als_model(engine, user_rows, item_rows, temp / "als")
    for size in BLOCK_SIZES:
        model.setBlockSize(size)
        found[f"MLlib, blocks of {size}"] = seconds(
            lambda: compute_and_discard(model.recommendForAllUsers(K)), 2
        )
    theirs = model.recommendForUserSubset(user_rows.select(F.col("id").alias("user")).limit(500), K)
    same = [{r.item for r in row[1]} == set(ours[row.user]) for row in theirs.collect()]
    print(f"thaw and MLlib list the same items for {sum(same)} of {len(same)} sampled users.")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--openblas", type=Path)
    library = parser.parse_args().openblas
    native = {"spark.driver.extraJavaOptions": f"-Ddev.ludovic.netlib.blas.nativeLibPath={library}"}
    resources = Resources(spark_memory="4g", spark_conf=native if library else {})
    threadpool_limits(1)
    with TemporaryDirectory() as temp:
        large = spark.SMALL_INPUT_BYTES  # so that the JVM optimises, which MLlib needs
        os.environ |= spark.environment(resources, large, jars.required(False), None, Path(temp))
        engine = get_session()
        engine.sparkContext.setLogLevel("ERROR")
        engine.conf.set("spark.sql.shuffle.partitions", str(engine.sparkContext.defaultParallelism))
        found = compare(engine, Path(temp))
        blas = engine._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()
        print(f"Cores: {engine.sparkContext.defaultParallelism}. MLlib's BLAS: {blas}.")
        engine.stop()
    print("way | seconds | of thaw's time")
    for name, took in found.items():
        print(f"{name} | {took:.2f} | {took / found['thaw']:.2f}")


if __name__ == "__main__":
    main()
