import pytest

from thaw import machine
from thaw_core.settings import Resources


@pytest.mark.parametrize(("quota", "cores"), [("max", 64), ("250000", 2), ("50000", 1)])
def test_a_containers_quota_limits_the_cores(quota, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr(machine, "CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.cores(Resources()) == cores
    assert machine.cores(Resources(cpus=5)) == 5
