"""thaw as a user installs it, away from the checkout. The git case installs the last commit."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import thaw
from thaw.synthetic import write_shop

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


@pytest.mark.slow
def test_the_install_for_serving_is_small_and_gives_the_published_lists(tmp_path):
    log, items = write_shop(tmp_path, customers=100)
    settings = {"profile": "cpu", "runs": ["default-no-llm"], "train.epochs": 1, "train.width": 32}
    lists = thaw.recommend(log, items, tmp_path / "out", settings=settings).table("recommendations")
    subprocess.run([UV, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    subprocess.run(
        [UV, "pip", "install", "--python", python, "--compile-bytecode", ROOT / "libs"], check=True
    )
    assert sum(file.lstat().st_size for file in (tmp_path / "venv").rglob("*")) < 400 * 10**6
    mine = lists[lists.user_id == lists.user_id[0]].sort_values("rank")
    history = (
        pd.read_csv(log).merge(mine.user_id[:1]).groupby("timestamp").item_id.agg(list).tolist()
    )
    script = (
        f"import thaw; print(*(each.item_id for each in thaw.load('out').recommend({history})))"
    )
    found = subprocess.check_output([python, "-I", "-c", script], cwd=tmp_path, text=True)
    assert found.split() == mine.item_id.tolist()
