"""Runs Python functions on executors that read and write tables for themselves.

Rows that need no shuffle then never enter the JVM, and only small results reach the driver.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

Job = TypeVar("Job")
Result = TypeVar("Result")
Batches = Iterable[pa.RecordBatch]


def task_count(spark: SparkSession, size: int, most: int, fewest: int = 1) -> int:
    """Tasks for `size` units of work, from `fewest` to `most` each, and as many for each core."""
    cores = spark.sparkContext.defaultParallelism
    return max(1, min(cores * -(-size // (cores * most)), size // fewest))


def map_to_rows(
    spark: SparkSession, function: Callable[[Job], Batches], jobs: Sequence[Job], schema: str
) -> DataFrame:
    """The rows that `function` gives for each job, in a task of its own."""

    def run(numbers: Batches) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch["id"].to_pylist():
                yield from function(jobs[number])

    numbers = spark.range(len(jobs), numPartitions=max(1, len(jobs)))
    return numbers.mapInArrow(run, schema)


def map_jobs(
    spark: SparkSession, function: Callable[[Job], Result], jobs: Sequence[Job]
) -> list[Result]:
    """The result of `function` for each job, in order. Of a task's attempts, only one counts."""
    return spark.sparkContext.parallelize(list(jobs), max(1, len(jobs))).map(function).collect()


def map_partitions(rows: DataFrame, function: Callable[[pa.Table], Result]) -> Iterator[Result]:
    """The result of `function` for each partition that has rows."""

    def run(batches: Batches) -> Iterator[pa.RecordBatch]:
        if held := list(batches):
            yield pa.record_batch({"result": [pickle.dumps(function(pa.Table.from_batches(held)))]})

    return (pickle.loads(row.result) for row in rows.mapInArrow(run, "result binary").collect())
