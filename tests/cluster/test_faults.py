"""Whatever dies on the way, a backtest ends as an undisturbed one does."""

import time

import psutil
import pytest
from clustered import assert_as_undisturbed, assert_no_partial_table
from pyarrow import fs
from watching import named

import thaw
from thaw import timings
from thaw.stages import OF_A_BACKTEST
from thaw.workspace import Workspace

pytestmark = pytest.mark.cluster
OUTAGE_SECONDS = 20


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
        return named([each for part in parts for each in self.cluster.members(part)], name)

    def on_ray(self, name):
        return self.running(name, "ray-head", "ray-node")

    def is_midway(self, stage):
        """Some of the stage's work is there, and some is not."""
        signs = {
            "ingest": lambda: self.has("tables/interactions", ".parquet"),
            "split": lambda: self.has("tables/sequences", ".parquet"),
            "embed": lambda: self.on_ray("ray::MapWorker"),
            "sample": lambda: self.has("tables/validation/pairs", ".parquet"),
            "audit": lambda: self.on_ray("ray::_Replica"),
            "judge": lambda: self.on_ray("ray::_Replica.run") and self.has("scratch", "judge-"),
            "train": lambda: self.has("scratch", ".safetensors"),
            "encode": lambda: self.on_ray("ray::MapWorker"),
            "rank": lambda: self.has("tables/validation/runs/default/shortlists", ".parquet"),
            "evaluate": lambda: self.has("tables/validation/rankings", ".parquet"),
            "report": lambda: True,
        }
        return self.is_in(stage) and signs[stage]()


def kill(processes):
    for process in processes:
        process.kill()
    return bool(processes)


def test_a_run_outlives_an_executor_a_node_a_worker_and_the_store(shop, cluster, undisturbed):
    scene, pending = Scene(cluster, out := "s3://thaw/faults"), {}

    def fault(stage):
        return lambda strike: pending.setdefault(stage, strike)

    @fault("split")
    def an_executor_is_killed():
        return kill(scene.running("CoarseGrainedExecutorBackend", "spark-2"))

    @fault("judge")
    def a_node_with_a_busy_judge_is_killed():
        if not scene.running("ray::_Replica.run", "ray-node"):
            return False
        cluster.kill("ray-node")
        return True

    @fault("train")
    def a_training_worker_is_killed():
        return kill(scene.on_ray("ray::RayTrainWorker")[-1:])

    @fault("encode")
    @fault("evaluate")
    def the_store_is_away():
        cluster.kill("s3")
        time.sleep(OUTAGE_SECONDS)
        cluster.start_s3()
        return True

    def meddle(*_):
        for stage, strike in list(pending.items()):
            if scene.is_midway(stage) and strike():
                del pending[stage]
        # As an autoscaler would. Two training workers leave one node no core to read with.
        if "ray-node" not in cluster.processes and scene.is_in("train"):
            cluster.start_ray_node()

    ended = shop.watch(out, meddle=meddle)
    if "ray-node" not in cluster.processes:  # for the other tests
        cluster.start_ray_node()
    assert (ended.code, list(pending)) == (0, []), ended.err
    assert_as_undisturbed(out, undisturbed[0])


def test_the_driver_is_killed_in_each_stage_and_one_rerun_goes_on(shop, cluster, undisturbed):
    """By turns the command, the engine's driver, and all on the command's machine at once."""
    scene = Scene(cluster, out := "s3://thaw/drivers")

    def victims(stage, command, children):
        if stage in ("split", "rank"):
            return named(children, "deploy.SparkSubmit")
        if stage in ("audit", "encode"):
            return scene.on_ray("-m thaw_workers s3://")
        return [command, *children] if stage in ("sample", "judge") else [command]

    for stage in OF_A_BACKTEST:

        def meddle(command, children, stage=stage):
            if stage == "report" and scene.is_in("evaluate"):  # it is over in a second
                while command.poll() is None and not scene.is_in(stage):
                    time.sleep(0.02)
            return scene.is_midway(stage) and kill(victims(stage, command, children))

        ended = shop.watch(out, meddle=meddle)
        assert ended.code not in (0, 2), (stage, ended.err)
        assert "Traceback" not in ended.err
        psutil.wait_procs(ended.survivors, timeout=30)
        assert ended.survivors == []
        steps = thaw.status(out)
        assert steps[steps.state != "done"].step.iloc[0].split()[0] == stage, ended.err
        assert_no_partial_table(out, undisturbed[0])
    assert shop.watch(out).code == 0
    assert_as_undisturbed(out, undisturbed[0])
    assert scene.on_ray("-m thaw_workers") == []
