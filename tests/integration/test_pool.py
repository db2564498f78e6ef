"""The actor pool, on its own Ray with room for only two of its three actors."""

import json
import os

import pytest
from making import make_task

from thaw.engines import ray
from thaw.engines.process import start_driver
from thaw_core.errors import StageError
from thaw_core.settings import Resources
from thaw_core.stages.specs.similarity import SummaryTask

DRIVER = """
import json, os, ray
from thaw_core.stages import driver
from thaw_workers.placement import Placement
from thaw_workers.pool import Pool

def run(tasks):
    def work(job):
        tries = tasks[0].in_scratch(f"tries/{job}")
        tries.write((tries.read() or b"") + b".")
        if job == "always" or (job == "once" and tries.read() == b"."):
            os._exit(1)
        return job.upper()

    ray.init(**json.loads(os.environ["THAW_RAY_INIT"]), ignore_reinit_error=True)
    with Pool(lambda: work, Placement(count=3, threads=1, gpus=0, cpus=1)) as pool:
        found = list(pool.map(tasks[0], json.loads(tasks[0].in_scratch("jobs").read())))
    tasks[0].in_scratch("found").write(json.dumps(found))

driver.main(run)
"""


def test_a_lost_job_goes_to_an_actor_that_is_up_and_a_fatal_one_ends_the_stage(tmp_path):
    (tmp_path / "pooling.py").write_text(DRIVER)

    def environment(temp):
        given = ray.environment(Resources(), temp)
        init = json.loads(given["THAW_RAY_INIT"]) | {"num_cpus": 2}
        path = os.pathsep.join([str(tmp_path), given.get("PYTHONPATH", "")])
        return given | {"THAW_RAY_INIT": json.dumps(init), "PYTHONPATH": path}

    jobs = ["a", "once", "b", "c"]
    task = make_task(tmp_path, SummaryTask)
    with start_driver("pooling", environment, tmp_path / "log", is_on_cluster=False) as engine:
        task.in_scratch("jobs").write(json.dumps(jobs))
        engine.run([task], lambda: None)
        task.in_scratch("jobs").write(json.dumps(["always"]))
        with pytest.raises(StageError, match="died"):
            engine.run([task], lambda: None)
    assert sorted(json.loads(task.in_scratch("found").read())) == sorted(
        [j, j.upper()] for j in jobs
    )
    tries = {file.name: file.stat().st_size for file in (tmp_path / "scratch/tries").iterdir()}
    assert tries == {"a": 1, "b": 1, "c": 1, "once": 2, "always": 4}
