"""Reads and writes a task's Delta tables as Spark DataFrames.

deltalake reads the log and commits to it, so Spark sees only Parquet files and runs no job for it.
"""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.io.storage import S3
from thaw_core.stages import parts
from thaw_core.stages.tables import Table


def for_hadoop(path: str) -> str:
    """Rewrite s3:// as s3a://, the scheme of Hadoop's S3 connector."""
    return f"s3a://{path.removeprefix(S3)}" if path.startswith(S3) else path


def read(spark: SparkSession, table: Table) -> DataFrame:
    """Read an input table at its pinned version."""
    snapshot, folder = table.dataset(), for_hadoop(table.path)
    schema = from_arrow_schema(snapshot.schema)
    if not snapshot.files:
        return spark.range(0).select([F.lit(None).cast(c.dataType).alias(c.name) for c in schema])
    return spark.read.schema(schema).parquet(*(f"{folder}/{name}" for name in snapshot.files))


def write(table: Table, rows: DataFrame) -> None:
    """Replace an output table, with the task's stamp. Raise StageError if the columns are wrong."""
    table.require_columns(rows.columns)

    def write_files(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({"name": pa.array(parts.write_files(table, batches), pa.string())})

    # Spark returns the result of one attempt at each task, so no other's files are committed.
    files = rows.mapInArrow(write_files, "name string").collect()
    parts.commit(table, [file.name for file in files], rows.columns)
