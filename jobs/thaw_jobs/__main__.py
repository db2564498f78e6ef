"""The Spark driver process. `thaw_core.stages.driver` describes how it is called."""

from pyspark import SparkContext

from thaw_core.stages import driver
from thaw_core.stages.task import Task
from thaw_jobs.session import drop_caches, get_session, prepare


def run(tasks: list[Task]) -> None:
    spark = get_session()
    for task in tasks:
        prepare(spark, task)
        try:
            driver.implementation("thaw_jobs", type(task))(spark, task)
        finally:
            drop_caches(spark)


def stop() -> None:
    """Stop Spark, which releases a cluster's executors."""
    if context := SparkContext._active_spark_context:
        context.stop()


if __name__ == "__main__":
    driver.main(run, stop)
