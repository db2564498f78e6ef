"""Runs Python functions on executors that read and write tables for themselves.

Rows that need no shuffle then never enter the JVM, and only small results reach the driver.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.stages.tables import Table

Job, Result = TypeVar("Job"), TypeVar("Result")
Batches = Iterable[pa.RecordBatch]

ROWS_PER_BATCH = 2**14
FILES_PER_TASK = 4


@dataclass(frozen=True)
class TableFile:
    """One of a table's Parquet files."""

    path: StoredPath

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self.path.key, filesystem=self.path.system) as file:
            yield from file.iter_batches(ROWS_PER_BATCH, columns=columns, use_threads=False)


def files_of(table: Table) -> list[TableFile]:
    return [TableFile(StoredPath(table.path) / name) for name in tables.file_names(table)]


def task_count(spark: SparkSession, size: int, most: int, fewest: int = 1) -> int:
    """Tasks for `size` units of work, from `fewest` to `most` each, and as many for each core."""
    cores = spark.sparkContext.defaultParallelism
    return max(1, min(cores * -(-size // (cores * most)), size // fewest))


def map_to_rows(
    spark: SparkSession,
    function: Callable[[Job], Batches],
    jobs: Sequence[Job],
    schema: str,
    per_task: int = 1,
) -> DataFrame:
    """The rows that `function` gives for each job. A task takes up to `per_task` jobs."""

    def run(numbers: Batches) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch["id"].to_pylist():
                yield from function(jobs[number])

    numbers = spark.range(len(jobs), numPartitions=task_count(spark, len(jobs), per_task))
    return numbers.mapInArrow(run, schema)


def map_jobs(
    spark: SparkSession, function: Callable[[Job], Result], jobs: Sequence[Job], per_task: int = 1
) -> list[Result]:
    """The result of `function` for each job, in order. Of a task's attempts, only one counts."""
    if not jobs:
        return []
    rows = map_to_rows(spark, lambda job: _pickled(function(job)), jobs, "result binary", per_task)
    return [pickle.loads(row.result) for row in rows.collect()]


def map_partitions(rows: DataFrame, function: Callable[[pa.Table], Result]) -> Iterator[Result]:
    """The result of `function` for each partition that has rows."""

    def run(batches: Batches) -> Iterator[pa.RecordBatch]:
        if held := list(batches):
            yield from _pickled(function(pa.Table.from_batches(held)))

    return (pickle.loads(row.result) for row in rows.mapInArrow(run, "result binary").collect())


def _pickled(result: object) -> list[pa.RecordBatch]:
    return [pa.record_batch({"result": [pickle.dumps(result)]})]
