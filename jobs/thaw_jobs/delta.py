"""A task's inputs and outputs as DataFrames."""

from pyspark.sql import DataFrame, SparkSession

from thaw_core.io.storage import S3
from thaw_core.stages.tables import Table
from thaw_jobs.session import partitions

ROWS_PER_FILE = 2**16


def for_hadoop(path: str) -> str:
    return f"s3a://{path.removeprefix(S3)}" if path.startswith(S3) else path


def read(spark: SparkSession, table: Table) -> DataFrame:
    reader = spark.read.format("delta").option("versionAsOf", table.version)
    return reader.load(for_hadoop(table.path))


def write(table: Table, rows: DataFrame, by: str | None = None) -> None:
    """Replace a table. With `by`, workers that read a range of that column open only its files."""
    table.require_columns(rows.columns)
    options = {"overwriteSchema": "true", "userMetadata": table.stamp}
    if by:
        # Without the cache, choosing the ranges would compute the rows a second time.
        rows = rows.cache().repartitionByRange(partitions(rows.sparkSession), by)
        rows, options["maxRecordsPerFile"] = rows.sortWithinPartitions(by), str(ROWS_PER_FILE)
    writer = rows.write.format("delta").mode("overwrite").options(**options)
    writer.save(for_hadoop(table.path))
