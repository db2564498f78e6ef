"""A task's inputs and outputs as DataFrames."""

from pyspark.sql import DataFrame, SparkSession

from thaw_core.storage import S3
from thaw_core.tasks import Task
from thaw_jobs.session import partitions

ROWS_PER_FILE = 2**16


def for_hadoop(path: str) -> str:
    return f"s3a://{path.removeprefix(S3)}" if path.startswith(S3) else path


def read(spark: SparkSession, task: Task, name: str) -> DataFrame:
    snapshot = task.inputs[name]
    reader = spark.read.format("delta").option("versionAsOf", snapshot.version)
    return reader.load(for_hadoop(snapshot.path))


def write(task: Task, name: str, rows: DataFrame, by: str | None = None) -> None:
    """Workers that read a range of the column `by` then open only the files that hold it."""
    options = {"overwriteSchema": "true", "userMetadata": task.stamp}
    if by:
        # Without the cache, choosing the ranges would compute the rows a second time.
        rows = rows.cache().repartitionByRange(partitions(rows.sparkSession), by)
        rows, options["maxRecordsPerFile"] = rows.sortWithinPartitions(by), str(ROWS_PER_FILE)
    writer = rows.write.format("delta").mode("overwrite").options(**options)
    writer.save(for_hadoop(task.outputs[name]))
