"""A task's inputs and outputs as DataFrames."""

from pyspark.sql import DataFrame, SparkSession

from thaw_core.tasks import Task


def read(spark: SparkSession, task: Task, name: str) -> DataFrame:
    snapshot = task.inputs[name]
    return spark.read.format("delta").option("versionAsOf", snapshot.version).load(snapshot.path)


def write(task: Task, name: str, rows: DataFrame) -> None:
    (
        rows.write.format("delta")
        .mode("overwrite")
        .option("overwriteSchema", "true")
        .option("userMetadata", task.stamp)
        .save(task.outputs[name])
    )
