"""Creates and configures the Spark session. The launcher supplies the master and the resources."""

from pathlib import Path

from pyspark.sql import SparkSession

from thaw_core.errors import InputError
from thaw_core.io import s3
from thaw_core.io.storage import StoredPath
from thaw_core.stages import progress
from thaw_core.stages.task import Task

PARTITION_BYTES = 2**25
"""Stored input bytes for each shuffle partition. In memory they take about ten times as much."""
_PARTITIONS = "spark.sql.shuffle.partitions"
_CREDENTIALS = (
    "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider",
    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    # The variables, profiles and roles that Arrow and deltalake use too.
    "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
)
_REQUIRED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    # pandas writes nanoseconds, which Spark otherwise refuses.
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    # With pruning, whether a CSV line is malformed depends on which columns a query reads.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    # A JSON log may have keys that differ only in case.
    "spark.sql.caseSensitive": "true",
    # Rows hold vectors, so batches of the default 4,096 or 10,000 rows are too large.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "2048",
    "spark.sql.parquet.columnarReaderBatchSize": "512",
    # Otherwise each operation on a Column sends its call site to the JVM.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}


def get_session() -> SparkSession:
    """Return the active Spark session, or start one with the settings that the jobs need."""
    if active := SparkSession.getActiveSession():
        return active
    spark = SparkSession.builder.appName("thaw").config(map=dict(_REQUIRED)).getOrCreate()
    _configure_s3a(spark, _s3a_defaults())
    return spark


def _configure_s3a(spark: SparkSession, values: dict[str, str | None]) -> None:
    """Set S3A properties, except those that the user has set."""
    context = spark.sparkContext
    for name, value in values.items():
        if value and not context.getConf().contains(f"spark.hadoop.fs.s3a.{name}"):
            context._jsc.hadoopConfiguration().set(f"fs.s3a.{name}", value)


def _s3a_defaults() -> dict[str, str | None]:
    return {
        "endpoint": s3.endpoint(),
        "endpoint.region": s3.region(),
        "path.style.access": s3.endpoint() and "true",
        "aws.credentials.provider": ",".join(_CREDENTIALS),
    }


def prepare(spark: SparkSession, task: Task) -> None:
    """Configure the session for a task: its S3 region, and shuffle partitions to suit its input.

    On a cluster, first wait for an executor, so that the number of cores is known.
    """
    if (folder := StoredPath(task.scratch)).is_remote:
        # S3A reads no region from the environment or a profile, and would start at us-east-2.
        _configure_s3a(spark, {"endpoint.region": s3.file_system(folder.bucket).region})
    if not is_local(spark):
        _require_executors(spark, task)
    if not spark.sparkContext.getConf().contains(_PARTITIONS):
        size = task.input_bytes
        cores = spark.sparkContext.defaultParallelism
        wanted = task.resources.partitions or cores * (size // (cores * PARTITION_BYTES) + 1)
        spark.conf.set(_PARTITIONS, str(wanted))


def _require_executors(spark: SparkSession, task: Task) -> None:
    """Wait for an executor. Raise InputError if the executors cannot see the output folder."""
    progress.show(task, "waiting for Spark to start an executor")
    spark.range(1, numPartitions=1).collect()
    progress.show(task, "")
    if not (probe := task.in_scratch("probe")).is_remote:
        probe.write("")
        if not executors_see(spark, [probe.text]):
            raise InputError(
                f"Spark's executors cannot see {task.scratch}: give --out a path that every node "
                "has mounted, or an s3:// URL."
            )


def drop_caches(spark: SparkSession) -> None:
    """Drop the DataFrames and RDDs that a task has kept."""
    spark.catalog.clearCache()
    for rdd in spark.sparkContext._jsc.getPersistentRDDs().values():
        rdd.unpersist(False)


def partitions(spark: SparkSession) -> int:
    """Return the number of shuffle partitions."""
    return int(spark.conf.get(_PARTITIONS) or 1)


def is_local(spark: SparkSession) -> bool:
    return str(spark.sparkContext.master).startswith("local")


def executors_see(spark: SparkSession, paths: list[str]) -> bool:
    """Tell whether the executors see these local files with the driver's sizes and times."""
    context, here = spark.sparkContext, _file_stats(paths)
    tasks = context.parallelize(range(cores := context.defaultParallelism), cores)
    return all(tasks.map(lambda _: _file_stats(paths) == here).collect())


def _file_stats(paths: list[str]) -> list[tuple[int, int] | None]:
    found = (path.stat() if path.exists() else None for path in map(Path, paths))
    return [state and (state.st_size, int(state.st_mtime)) for state in found]
