"""The Spark driver. `spark-submit` can run this file with the paths of task documents."""

from importlib import import_module

from thaw_core import driver
from thaw_core.tasks import Task
from thaw_jobs.session import session


def run(tasks: list[Task]) -> None:
    spark = session()
    for task in tasks:
        try:
            import_module(f"thaw_jobs.{task.stage}").run(spark, task)
        finally:
            spark.catalog.clearCache()


if __name__ == "__main__":
    driver.main(run)
