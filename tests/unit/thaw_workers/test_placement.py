"""Placement on made-up clusters. tests/integration asks a real node about its GPU."""

from types import SimpleNamespace

import pytest
import torch
from making import make_task

from thaw_core.errors import InputError
from thaw_core.hardware.devices import Gpu
from thaw_core.settings import Judge, Resources
from thaw_core.stages.specs.similarity import SummaryTask
from thaw_workers import placement, replicas
from thaw_workers.placement import place_actors, place_workers

A100, T4 = Gpu(name="A100", has_bfloat16=True), Gpu(name="T4")
ON_GPUS = Resources(use_gpus=True)


@pytest.fixture
def cluster(monkeypatch):
    """Return a function that fakes a cluster, given each node's cores and GPUs."""

    def make(*nodes):
        listed = [
            {"Alive": True, "NodeID": n, "NodeManagerAddress": f"node{n}"}
            | {"Resources": {"CPU": cores, "GPU": len(gpus), "memory": 10**11}}
            for n, (cores, gpus) in enumerate(nodes)
        ]
        monkeypatch.setattr(placement, "ray", SimpleNamespace(nodes=lambda: listed, get=list))
        monkeypatch.setattr(placement, "_probe_gpus", lambda n: nodes[n][1])

    return make


def test_gpus_are_left_alone_unless_the_settings_use_them(cluster):
    cluster((8, [A100] * 3))
    for place, count in ((place_actors, 2), (place_workers, 1)):
        assert (place(Resources()).count, place(Resources()).device) == (count, "cpu")
        assert (place(ON_GPUS).count, place(ON_GPUS).device) == (3, "cuda")


def test_an_actors_gpus_are_on_one_node(cluster):
    cluster((8, [A100]), (8, [A100]))
    with pytest.raises(InputError, match=r"on one node.*have 1, 1.*judge_gpus"):
        place_actors(ON_GPUS, gpus_each=2)
    cluster((8, [A100] * 3), (8, [A100] * 3), (0, [A100] * 2))
    assert place_actors(ON_GPUS, gpus_each=2).count == 2


def test_a_gpu_node_has_the_cores_that_its_actors_reserve(cluster):
    cluster((4, [A100] * 8), (64, []))
    placed = place_workers(ON_GPUS)
    assert (placed.count, placed.cpus, placed.threads) == (8, 0.25, 1)


def test_more_workers_than_a_machine_can_hold_are_refused(cluster):
    cluster((2, []))
    with pytest.raises(InputError, match="500 workers were asked for, on 2 cores"):
        place_workers(Resources(train_workers=500))


@pytest.mark.parametrize(
    ("others", "dtype"), [([A100], "bfloat16"), ([T4], "float16"), (None, "float32")]
)
def test_the_judge_gets_a_number_type_that_all_gpus_have(cluster, tmp_path, others, dtype):
    cluster(*([(8, [A100]), (8, others)] if others else [(8, [])]))
    task = make_task(tmp_path, SummaryTask, resources=ON_GPUS)
    assert replicas.JudgeReplicas(task, Judge(engine="vllm")).judge.dtype == dtype


def test_a_judge_that_does_not_fit_says_what_to_change(tmp_path, monkeypatch):
    def start():
        raise torch.OutOfMemoryError

    monkeypatch.setattr(replicas, "ray", SimpleNamespace(get=lambda work: work))
    replica = replicas._Replica(str(tmp_path), Judge(), start)
    with pytest.raises(InputError, match=r"does not fit.*smaller model"):
        replica(
            (1, lambda pairwise_judge, titles: pairwise_judge.score_baselines(titles), ["Tent"])
        )
