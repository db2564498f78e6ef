"""Report: the verdict, one self-contained page, and the tables of a sweep."""

import pyarrow as pa

from thaw.reports.backtest import contents
from thaw.reports.rendering import render
from thaw.runtime.plan import REPORT
from thaw.runtime.workspace import Workspace
from thaw_core.data.schemas import SWEEP, VERDICT
from thaw_core.stages.specs.evaluating import ReportTask, SweepPoint
from thaw_core.stages.tables import MetricsTable


def run(task: ReportTask, workspace: Workspace) -> None:
    sweep = sweep_rows(task.params.sweep, task.inputs.swept)
    shown = contents(task, workspace, sweep.to_pandas())
    render("page.html", shown, workspace.path / REPORT)
    verdict = shown["verdict"]
    row = {"run": verdict.run, "baseline": verdict.baseline, "verdict": str(verdict)}
    task.outputs.verdict.write(pa.Table.from_pylist([row], VERDICT))
    task.outputs.replay_sweep.write(sweep_rows(task.params.sweep, task.inputs.replay_swept))
    task.outputs.sweep.write(sweep)


def sweep_rows(points: list[SweepPoint], metrics: dict[str, MetricsTable]) -> pa.Table:
    """The metrics of each swept value. With no sweep, the table has the columns and no row."""
    rows = [
        row | {"setting": point.setting, "value": point.value}
        for point in points
        for row in metrics[point.key].read().to_pylist()
    ]
    return pa.Table.from_pylist(rows, SWEEP)
