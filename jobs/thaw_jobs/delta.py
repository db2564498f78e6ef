"""Reads and writes a task's Delta tables as Spark DataFrames."""

from pyspark.sql import DataFrame, SparkSession

from thaw_core.io.storage import S3
from thaw_core.stages.tables import Table
from thaw_jobs.session import partitions

ROWS_PER_FILE = 2**16


def for_hadoop(path: str) -> str:
    """Rewrite s3:// as s3a://, the scheme of Hadoop's S3 connector."""
    return f"s3a://{path.removeprefix(S3)}" if path.startswith(S3) else path


def read(spark: SparkSession, table: Table) -> DataFrame:
    """Read an input table at its pinned version."""
    reader = spark.read.format("delta").option("versionAsOf", table.version)
    return reader.load(for_hadoop(table.path))


def write(table: Table, rows: DataFrame, by: str | None = None) -> None:
    """Replace an output table, with the task's stamp. Raise StageError if the columns are wrong.

    With `by`, the rows are range-partitioned and sorted by that column, so that a worker that reads
    one range opens few files.
    """
    table.require_columns(rows.columns)
    options = {"overwriteSchema": "true", "userMetadata": table.stamp}
    if by:
        # Without the cache, choosing the ranges would compute the rows a second time.
        rows = rows.cache().repartitionByRange(partitions(rows.sparkSession), by)
        rows, options["maxRecordsPerFile"] = rows.sortWithinPartitions(by), str(ROWS_PER_FILE)
    writer = rows.write.format("delta").mode("overwrite").options(**options)
    writer.save(for_hadoop(table.path))
