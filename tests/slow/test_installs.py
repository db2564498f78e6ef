"""thaw as a user installs it, away from the checkout. The git case installs the last commit."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs(origin, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)

    if origin == "wheel":
        run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    run(UV, "venv", "--python", sys.executable, "venv")
    run(UV, "pip", "install", "--python", "venv/bin/python", "--compile-bytecode", package)
    assert "Synthetic shop: recall@50" in run(tmp_path / "venv/bin/thaw", "demo").stdout
    assert (tmp_path / "thaw-demo/report.html").exists()
