"""A source as a DataFrame of checked rows. Executors read the files where they can."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.io.readers.reading import Job, Outcome, read_source
from thaw_core.io.readers.rows import SCHEMAS, Findings, Rules
from thaw_core.io.sources import Source
from thaw_core.io.storage import StoredPath
from thaw_jobs.delta import for_hadoop
from thaw_jobs.session import executors_see, is_local

SMALL_BYTES = 2**23
"""The driver reads this much sooner than Spark starts a Python worker."""


@dataclass(frozen=True)
class Loaded:
    rows: DataFrame
    findings: Findings
    rules: Rules


def load(spark: SparkSession, source: Source, rules: Rules, folder: StoredPath) -> Loaded:
    findings, settled = read_source(source, rules, folder, partial(_map, spark, source, folder))
    reader = spark.read.schema(from_arrow_schema(SCHEMAS[source.kind]))
    return Loaded(reader.parquet(for_hadoop(folder.text)), findings, settled)


def _map(
    spark: SparkSession,
    source: Source,
    folder: StoredPath,
    read: Callable[[Job], Outcome],
    jobs: list[Job],
) -> Iterable[Outcome]:
    """The driver streams, a batch at a time, what the executors cannot or need not read."""
    is_small = source.size < SMALL_BYTES or (len(jobs) == 1 and is_local(spark))
    if is_small or not _is_in_reach(spark, source, folder, jobs):
        return map(read, jobs)
    context = spark.sparkContext
    return (
        context.parallelize(jobs, min(len(jobs), 4 * context.defaultParallelism))
        .map(read)
        .collect()
    )


def _is_in_reach(spark: SparkSession, source: Source, folder: StoredPath, jobs: list[Job]) -> bool:
    if is_local(spark):
        return True
    if any(location.is_remote for location in source.stored_paths):
        # Executors are sure to have the keys only of the store that they write to.
        return folder.is_remote and all(each.is_s3 for each in source.stored_paths)
    return executors_see(spark, [piece.path for _, piece in jobs])
