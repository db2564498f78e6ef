"""The Spark settings that the jobs' results depend on. Whoever launches Spark gives the rest."""

from pyspark.sql import SparkSession

_REQUIRED = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # A table that was empty and stays so still needs its new stamp.
    "spark.databricks.delta.skipRecordingEmptyCommits": "false",
    # pandas writes nanoseconds, which Spark otherwise refuses.
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    # With pruning, whether a CSV line is malformed depends on which columns a query reads.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    # A JSON log may have keys that differ only in case.
    "spark.sql.caseSensitive": "true",
    # Rows hold vectors, so batches of the default 4,096 or 10,000 rows are too large.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "2048",
    "spark.sql.parquet.columnarReaderBatchSize": "512",
}


def session() -> SparkSession:
    return SparkSession.builder.appName("thaw").config(map=dict(_REQUIRED)).getOrCreate()
