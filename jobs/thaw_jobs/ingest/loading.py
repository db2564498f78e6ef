"""Parses an input source into scratch files, on the executors where possible."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.io.readers.columns import Kind
from thaw_core.io.readers.reading import ReadJob, ReadResult, read_source
from thaw_core.io.readers.rows import SCHEMAS, ReadRules, ReadStats
from thaw_core.io.sources import Source
from thaw_core.io.storage import StoredPath
from thaw_jobs.delta import for_hadoop
from thaw_jobs.session import executors_see, is_local

SMALL_BYTES = 2**23
"""The driver reads a smaller source itself, which is quicker than starting a Python worker."""


@dataclass(frozen=True)
class LoadedSource:
    """Every input row, parsed into Parquet files. One that is to be dropped has a `reason`."""

    kind: Kind
    folder: StoredPath
    stats: ReadStats
    rules: ReadRules
    """The rules that were used in the end, with what the data showed about its times."""

    def open(self, spark: SparkSession) -> DataFrame:
        reader = spark.read.schema(from_arrow_schema(SCHEMAS[self.kind]))
        return reader.parquet(for_hadoop(self.folder.text))

    def read(self) -> pa.Table:
        """Read the rows into the driver's memory."""
        return pq.read_table(
            self.folder.key,
            schema=SCHEMAS[self.kind],
            filesystem=self.folder.system,
            partitioning=None,
        )


def load_source(
    spark: SparkSession, source: Source, rules: ReadRules, folder: StoredPath
) -> LoadedSource:
    """Parse a source into Parquet files in the scratch `folder`."""
    stats, resolved = read_source(source, rules, folder, partial(_run_jobs, spark, source, folder))
    return LoadedSource(source.kind, folder, stats, resolved)


def _run_jobs(
    spark: SparkSession,
    source: Source,
    folder: StoredPath,
    read: Callable[[ReadJob], ReadResult],
    jobs: list[ReadJob],
) -> Iterable[ReadResult]:
    """Run the read jobs on the executors, or on the driver if they are small or out of reach."""
    is_small = source.size < SMALL_BYTES or (len(jobs) == 1 and is_local(spark))
    if is_small or not _executors_can_read(spark, source, folder, jobs):
        return map(read, jobs)
    context = spark.sparkContext
    return (
        context.parallelize(jobs, min(len(jobs), 4 * context.defaultParallelism))
        .map(read)
        .collect()
    )


def _executors_can_read(
    spark: SparkSession, source: Source, folder: StoredPath, jobs: list[ReadJob]
) -> bool:
    if is_local(spark):
        return True
    if any(location.is_remote for location in source.stored_paths):
        # Executors are only known to have credentials for the store that they write to.
        return folder.is_remote and all(each.is_s3 for each in source.stored_paths)
    return executors_see(spark, [split.path for _, split in jobs])
