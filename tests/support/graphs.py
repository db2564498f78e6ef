"""Fixtures that walk a plan on real Delta tables, with a stand-in for the engines."""

import pyarrow as pa
import pytest

from thaw.config import settings_from
from thaw.console.display import Display
from thaw.pipelines.backtest import backtest_plan
from thaw.runtime.runner import run_steps
from thaw.runtime.workspace import Workspace
from thaw_core.io import sources, tables


class Stamping:
    """Stands in for the engines where only the graph is tested: it commits a row to each table."""

    def __init__(self, workspace):
        self.workspace = workspace

    def check(self, stages):
        pass

    def submit(self, tasks):
        self.run(tasks, None)
        return lambda: True

    def run(self, tasks, tick):
        for task in tasks:
            for output in task.outputs.all():
                tables.write(output.path, pa.table({"n": [1]}), output.stamp)
            if task.stage == "report":
                (self.workspace.path / "report.html").write("")


@pytest.fixture
def files(tmp_path):
    (tmp_path / "log.csv").write_text("user_id,item_id,timestamp\nu,a,1\n")
    (tmp_path / "items.csv").write_text("item_id,title\na,A\n")
    return {"interactions": tmp_path / "log.csv", "items": tmp_path / "items.csv"}


@pytest.fixture
def walk(files, tmp_path, monkeypatch):
    """Walks the stage graph in tmp_path/out, and gives the labels of the steps that ran."""
    for note in ("judging_ahead", "after"):
        monkeypatch.setattr(f"thaw.console.notes.{note}", lambda *_: [])

    def run(values=None, until=None, planning=backtest_plan):
        settings = settings_from(
            {"profile": "cpu", "runs": ["sasrec-id", "default"]} | (values or {})
        )
        ingest = settings.ingest
        described = {kind: sources.describe(kind, path, ingest) for kind, path in files.items()}
        plan, workspace = planning(settings, described), Workspace.create(tmp_path / "out")
        workspace.adopt(plan)
        engines, display = Stamping(workspace), Display(quiet=True)
        return run_steps(plan, plan.until(until), workspace, engines, display)

    return run
