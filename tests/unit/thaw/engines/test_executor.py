"""When the executor starts and stops its drivers, which are stand-ins here."""

import os
from collections import deque

import pytest
from making import make_task

from thaw.engines.executor import Executor
from thaw.runtime.workspace import Workspace
from thaw_core.settings import Resources


class Driver:
    def __init__(self, pipe):
        self.unanswered, self.fileno = deque(), lambda: pipe
        self.send, self.is_idle = self.unanswered.append, lambda: not self.unanswered


class Long:
    engine, is_long = "ray", True


@pytest.fixture
def executor(tmp_path, monkeypatch):
    with open(os.devnull) as always_readable:  # noqa: PTH123
        monkeypatch.setattr(Executor, "_start", lambda *_: Driver(always_readable.fileno()))
        monkeypatch.setattr("thaw.engines.ray.require_cluster", lambda _: None)
        yield lambda **given: Executor(Workspace.create(tmp_path), Resources(**given), 0, print)


@pytest.mark.parametrize(
    ("stages", "address", "started"),
    [
        (["rank", "train"], None, {"spark", "ray"}),
        (["rank"], None, {"spark"}),
        (["rank", "train"], "auto", {"spark"}),
    ],
)
def test_only_a_local_ray_that_will_be_needed_starts_early(
    executor, tmp_path, stages, address, started
):
    with executor(ray_address=address) as engines:
        engines.check(stages)
        engines.submit([make_task(tmp_path)])
        assert set(engines.running) == started


def test_a_spark_cluster_is_released_once_only_a_long_task_runs(executor, tmp_path):
    with executor(spark_master="yarn") as engines:
        engines.submit([make_task(tmp_path)])
        engines.submit([Long()])
        engines.wait()
        engines.running["spark"].unanswered.clear()
        engines.wait()
        assert set(engines.running) == {"ray"}
