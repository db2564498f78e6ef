import shutil
from types import SimpleNamespace

import pytest
from making import make_task

from thaw.engines.process import inherited, started
from thaw_core.errors import StageError

DRIVER = """
from thaw_core import driver

def run(tasks):
    if tasks[0].stage == "dies":
        __import__("os")._exit(1)
    raise RuntimeError("Job aborted.\\n at x\\nCaused by: IOException: No space left on device")

driver.main(run)
"""


def run(stage, folder):
    (folder / "failing.py").write_text(DRIVER)
    given = inherited()
    given["PYTHONPATH"] = f"{folder}:{given.get('PYTHONPATH', '')}"
    with started("failing", lambda _: given, folder / "logs/engine.log", False) as engine:
        engine.run([make_task(folder, stage)], lambda: None)


def test_a_full_disk_is_named_however_deep_in_an_engines_error(tmp_path):
    with pytest.raises(StageError, match=r"disk of .* is full"):
        run("raises", tmp_path)


def test_a_driver_that_dies_is_blamed_on_the_disk_only_if_that_is_full(tmp_path, monkeypatch):
    with pytest.raises(StageError, match="its driver died"):
        run("dies", tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(StageError, match=f"disk of {tmp_path}/logs is full"):
        run("dies", tmp_path)
