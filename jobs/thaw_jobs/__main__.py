"""The Spark driver."""

from importlib import import_module

from pyspark import SparkContext

from thaw_core import driver
from thaw_core.tasks import Task
from thaw_jobs.session import prepare, session


def run(tasks: list[Task]) -> None:
    spark = session()
    for task in tasks:
        prepare(spark, task)
        try:
            import_module(f"thaw_jobs.{task.stage}").run(spark, task)
        finally:
            spark.catalog.clearCache()


def stop() -> None:
    if context := SparkContext._active_spark_context:
        context.stop()


if __name__ == "__main__":
    driver.main(run, stop)
