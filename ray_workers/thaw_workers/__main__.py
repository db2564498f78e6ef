"""The Ray driver. `ray job submit` can run this module with the paths of task documents."""

import json
import os
from importlib import import_module
from itertools import groupby

import ray
import ray.data

from thaw_core import driver
from thaw_core.tasks import Task


def run(tasks: list[Task]) -> None:
    if not ray.is_initialized():
        # Local mode passes its arguments here. Without any, Ray joins the cluster it runs in.
        ray.init(**json.loads(os.environ.get("THAW_RAY_INIT", "{}")))
        ray.data.DataContext.get_current().enable_progress_bars = False
    for stage, group in groupby(tasks, lambda task: task.stage):
        import_module(f"thaw_workers.{stage}").run(list(group))


if __name__ == "__main__":
    driver.main(run)
