import json

import pytest

from thaw import checkup
from thaw.config import settings_from
from thaw.engines import ray
from thaw.runtime import hub, machine
from thaw_core.hardware.devices import Gpu
from thaw_core.settings import Resources


@pytest.mark.parametrize(("quota", "cores"), [("max", 64), ("250000", 2), ("50000", 1)])
def test_a_containers_quota_limits_the_cores(quota, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr(machine, "CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.cores(Resources()) == cores
    assert machine.cores(Resources(cpus=5)) == 5


def test_no_more_cores_are_used_than_there_are(monkeypatch):
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(4), raising=False)
    assert machine.cores(Resources(cpus=5000)) == 4


A100 = Gpu(name="A100", memory=40 * 10**9, has_bfloat16=True)
T4 = Gpu(name="T4", memory=15 * 10**9)
SMALL = Gpu(name="Small", memory=4 * 10**9, has_bfloat16=True)
V100 = Gpu(name="V100", memory=32 * 10**9, fault="no kernels")


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Some GPU'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def given_to_ray(settings, folder):
    given = ray.environment(settings.resources, folder)
    return json.loads(given["THAW_RAY_INIT"])["num_gpus"], given["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize(
    ("found", "values", "profile", "dtype", "visible"),
    [
        ([], {}, "cpu", "float32", ""),
        ([], {"profile": "gpu"}, "gpu", "float32", ""),
        ([A100], {}, "gpu", "bfloat16", "0"),
        ([A100], {"profile": "cpu"}, "cpu", "float32", ""),
        ([A100], {"resources.use_gpus": False}, "cpu", "float32", ""),
        ([A100, T4], {}, "gpu", "float16", "0,1"),
        ([V100], {}, "cpu", "float32", ""),
        ([SMALL, V100, A100], {}, "gpu", "bfloat16", "2"),
        ([SMALL], {}, "cpu", "float32", ""),
        ([SMALL], {"resources.use_gpus": True}, "cpu", "bfloat16", "0"),
    ],
)
def test_ray_gets_only_the_gpus_that_suit_torch_the_judge_and_the_profile(
    nvidia_smi, monkeypatch, tmp_path, found, values, profile, dtype, visible
):
    """Ray is always given the number of GPUs. Otherwise it would count a Mac's."""
    monkeypatch.setattr(machine, "_query_torch", lambda _: found)
    monkeypatch.setattr(machine, "CPU_INFO", tmp_path / "none")
    settings = hub.pin_models(settings_from(values))
    assert (settings.profile, settings.judge.dtype) == (profile, dtype)
    assert given_to_ray(settings, tmp_path) == (len(visible.replace(",", "")), visible)
    passes = [check.ok for check in checkup._check_gpus(settings)]
    assert all(passes) == (V100 not in found)


def test_the_users_choice_of_gpus_holds(nvidia_smi, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-abc")
    monkeypatch.setattr(machine, "_query_torch", lambda _: [SMALL, A100])
    assert given_to_ray(settings_from({}), tmp_path) == (1, "GPU-abc")


@pytest.mark.parametrize(
    ("flags", "values", "dtype"),
    [
        ("avx2 avx512f avx512_bf16", {}, "bfloat16"),
        ("avx2 avx512f", {}, "float32"),
        ("avx512_bf16", {"resources.ray_address": "http://127.0.0.1:8265"}, "float32"),
        ("avx512_bf16", {"judge.url": "http://127.0.0.1:8000/v1"}, "float32"),
    ],
)
def test_a_judge_uses_bfloat16_only_on_this_machines_cpu_and_if_that_has_it(
    monkeypatch, tmp_path, flags, values, dtype
):
    (tmp_path / "cpuinfo").write_text(f"flags\t\t: {flags}\n")
    monkeypatch.setattr(machine, "CPU_INFO", tmp_path / "cpuinfo")
    settings = settings_from(values | {"resources.use_gpus": False})
    assert hub.pin_models(settings).judge.dtype == dtype
