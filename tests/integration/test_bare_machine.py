"""Checks of the machine and the installation that need a slow subprocess."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

import thaw
from thaw.config import settings_from
from thaw.engines import ray
from thaw_core.errors import InputError
from thaw_core.settings import Resources

ABSENT = [
    "thaw",
    "thaw_jobs",
    "thaw_workers",
    "pyspark",
    "ray",
    "hypothesis",
    "sentence_transformers",
]
WITHOUT_THEM = f"""
import sys, pytest
sys.modules.update(dict.fromkeys({ABSENT}))
sys.exit(pytest.main(["--disable-plugin-autoload", "--collect-only", "tests/gpu"]))
"""


def test_the_gpu_tests_load_with_thaw_core_alone():
    given = {"cwd": Path(__file__).parents[2], "capture_output": True, "text": True}
    ran = subprocess.run([sys.executable, "-c", WITHOUT_THEM], **given, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_doctor_fails_where_nvidia_smi_shows_a_gpu_and_torch_cannot_start_cuda(
    tmp_path, monkeypatch
):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Some GPU'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    (problem,) = [check for check in thaw.doctor() if check.name == "GPU 99"]
    assert not problem.ok and "cannot be used" in problem.detail
    assert "torch does not start" not in problem.detail
    assert settings_from({}).profile == "cpu"


def test_a_ray_dashboard_that_does_not_answer_is_refused(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "made-up")  # or Ray's client gives up before it asks
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        resources = Resources(ray_address=f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match=r"does not answer.*check resources\.ray_address"):
            ray.require_cluster(resources)
