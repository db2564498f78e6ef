"""Forget: the released log and users table, without the rows of some users."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from thaw_core.stages.specs.forgetting import ForgetTask
from thaw_jobs import delta


def run(spark: SparkSession, task: ForgetTask) -> None:
    users = spark.read.schema("user_id string").parquet(delta.for_hadoop(task.params.user_ids))
    for name, output in task.outputs:
        released = dict(task.inputs)[name]
        if not released or not released.dataset().count_rows():
            output.write(output.SCHEMA.empty_table())
            continue
        rows = delta.read(spark, released).join(F.broadcast(users), "user_id", "anti")
        if name == "hidden" and "is_return" not in rows.columns:  # format 1
            rows = rows.withColumn("is_return", F.lit(False))
        delta.write(output, rows)
