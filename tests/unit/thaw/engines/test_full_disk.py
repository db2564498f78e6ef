import shutil
from types import SimpleNamespace

import pytest
from making import make_task

from thaw.engines.process import inherited_environment, start_driver
from thaw_core.errors import StageError

DRIVER = """
import os
from thaw_core.stages import driver

def run(tasks):
    if tasks[0].fingerprint == "dies":
        os._exit(1)
    raise RuntimeError("Job aborted.\\n at x\\nCaused by: IOException: No space left on device")

driver.main(run)
"""


@pytest.fixture
def run(tmp_path):
    """Send a task to one failing driver. The task's fingerprint says how it fails."""
    (tmp_path / "failing.py").write_text(DRIVER)
    given = inherited_environment()
    given["PYTHONPATH"] = f"{tmp_path}:{given.get('PYTHONPATH', '')}"
    log = tmp_path / "logs/engine.log"
    with start_driver("failing", lambda _: given, log, is_on_cluster=False) as engine:
        yield lambda failure: engine.run([make_task(tmp_path, fingerprint=failure)], lambda: None)


def test_a_full_disk_is_named_however_deep_in_an_engines_error(run, tmp_path):
    with pytest.raises(StageError, match=r"disk of .* is full"):
        run("raises")
    log = (tmp_path / "logs/engine.log").read_text()
    assert "ERROR thaw_core.stages.driver: Failed rank-raises after" in log


def test_a_driver_that_dies_is_blamed_on_the_disk_only_if_that_is_full(run, tmp_path, monkeypatch):
    with pytest.raises(StageError, match="its driver died"):
        run("dies")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(StageError, match=f"disk of {tmp_path}/logs is full"):
        run("dies")
