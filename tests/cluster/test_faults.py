"""Whatever dies on the way, a backtest ends as an undisturbed one does."""

import time
from functools import partial

import psutil
import pytest
from clustered import assert_as_undisturbed, assert_no_partial_table
from pyarrow import fs
from watching import named

import thaw
from thaw.runtime import timings
from thaw.runtime.plan import BACKTEST_STAGES
from thaw.runtime.workspace import Workspace

pytestmark = pytest.mark.cluster
OUTAGE_SECONDS = 15


class Scene:
    """What a test can see of a running backtest."""

    def __init__(self, cluster, out):
        self.cluster, self.workspace = cluster, Workspace(out)

    def is_in(self, stage):
        steps = timings.read(self.workspace).items()
        return any(took is None and label.split()[0] == stage for label, took in steps)

    def has(self, folder, part):
        path = self.workspace.path / folder
        files = path.system.get_file_info(fs.FileSelector(path.key, True, True))
        return any(part in file.path for file in files)

    def running(self, name, *parts):
        alive = (part for part in parts if part in self.cluster.processes)
        return named([each for part in alive for each in self.cluster.members(part)], name)

    def on_ray(self, name):
        return self.running(name, "ray-head", "ray-node")

    def is_midway(self, stage):
        """Some of the stage's work is there, and some is not."""
        signs = {
            "ingest": lambda: self.running(".daemon", "spark-1", "spark-2"),
            "split": lambda: self.has("tables/sequences", ".parquet"),
            "embed": lambda: self.on_ray("ray::_Actor.run"),
            "sample": lambda: self.has("tables/validation/pairs", ".parquet"),
            "audit": lambda: self.on_ray("ray::_Actor.run"),
            "judge": lambda: self.on_ray("ray::_Actor.run") and self.has("scratch", "judge-"),
            "train": lambda: self.has("scratch", ".safetensors"),
            "encode": lambda: self.on_ray("ray::_Actor.run"),
            "rank": lambda: self.has("tables/validation/runs/default/shortlists", ".parquet"),
            "statistics": lambda: self.has("tables/validation/replay/statistics", ".parquet"),
            "ranker": lambda: self.running(".daemon", "spark-1", "spark-2"),
            "replay": lambda: self.has("tables/validation/replay/lists", ".parquet"),
            "evaluate": lambda: self.has("tables/validation/rankings", ".parquet"),
            "report": lambda: True,
        }
        return self.is_in(stage) and signs[stage]()


def kill(processes):
    for process in processes:
        process.kill()
    return bool(processes)


@pytest.fixture
def crowded(cluster):
    """Another job holds part of the head, so that it has no room for a lost node's actors."""
    jobs = f"{cluster.ray_address}/api/jobs/"
    job = {"entrypoint": "sleep 9999", "entrypoint_num_cpus": 0.25}
    job |= {"entrypoint_resources": {"node:__internal_head__": 0.001}}
    with cluster.ray_session() as session:
        name = session.post(jobs, json=job).json()["submission_id"]
        while session.get(jobs + name).json()["status"] == "PENDING":
            time.sleep(0.5)
        yield
        assert session.post(f"{jobs}{name}/stop").json()["stopped"]
    if "ray-node" not in cluster.processes:
        cluster.start_ray_node()


def test_a_run_outlives_an_executor_two_nodes_a_worker_and_the_store(
    shop, cluster, undisturbed, crowded
):
    scene = Scene(cluster, out := "s3://thaw/faults")

    def an_executor_is_killed():
        executors = scene.running("CoarseGrainedExecutorBackend", "spark-2")
        return scene.is_midway("split") and kill(executors)

    def the_node_is_killed_with(process):
        return scene.running(process, "ray-node") and not cluster.kill("ray-node")

    def a_node_with_a_busy_judge_is_killed():
        return scene.is_midway("judge") and the_node_is_killed_with("ray::_Actor.run")

    def another_comes_once_that_judging_is_over():
        return scene.is_in("train") and not cluster.start_ray_node()

    def a_training_worker_is_killed():
        return scene.is_midway("train") and kill(scene.on_ray("ray::RayTrainWorker")[-1:])

    def the_next_training_loses_its_node_for_good():
        is_next = timings.read(scene.workspace).get("train default", 0) is None
        return is_next and the_node_is_killed_with("ray::RayTrainWorker")

    def the_store_is_away(stage):
        if not scene.is_midway(stage):
            return False
        cluster.kill("s3")
        time.sleep(OUTAGE_SECONDS)
        cluster.start_s3()
        return True

    pending = [
        an_executor_is_killed,
        a_node_with_a_busy_judge_is_killed,
        another_comes_once_that_judging_is_over,
        a_training_worker_is_killed,
        the_next_training_loses_its_node_for_good,
        partial(the_store_is_away, "encode"),
        partial(the_store_is_away, "evaluate"),
    ]

    def meddle(*_):
        pending[:] = pending[1:] if pending[0]() else pending
        return not pending

    ended = shop.watch(out, meddle=meddle)
    assert (ended.code, pending) == (0, []), ended.err
    assert_as_undisturbed(out, undisturbed[0])


def test_the_driver_is_killed_in_each_stage_and_one_rerun_goes_on(shop, cluster, undisturbed):
    """Stages take turns to lose the command, the engine's driver, or every local process.

    Each run stops at its stage, or the other engine would do later stages before their turn.
    """
    scene = Scene(cluster, out := "s3://thaw/drivers")

    def victims(stage, command, children):
        if stage in ("split", "rank"):
            return named(children, "deploy.SparkSubmit")
        if stage in ("audit", "encode"):
            return scene.on_ray("-m thaw_workers s3://")
        return [command, *children] if stage in ("sample", "judge") else [command]

    for stage in BACKTEST_STAGES:

        def meddle(command, children, stage=stage):
            if stage == "report" and scene.is_in("evaluate"):  # it is over in a second
                while command.poll() is None and not scene.is_in(stage):
                    time.sleep(0.02)
            return scene.is_midway(stage) and kill(victims(stage, command, children))

        ended = shop.watch(out, "--until", stage, meddle=meddle)
        assert ended.code not in (0, 2), (stage, ended.err)
        assert "Traceback" not in ended.err
        psutil.wait_procs(ended.survivors, timeout=30)
        assert ended.survivors == []
        steps = thaw.status(out)
        assert stage in {step.split()[0] for step in steps.step[steps.state != "done"]}, ended.err
        assert_no_partial_table(out, undisturbed[0])
    assert shop.watch(out).code == 0
    assert_as_undisturbed(out, undisturbed[0])
    assert scene.on_ray("-m thaw_workers") == []
