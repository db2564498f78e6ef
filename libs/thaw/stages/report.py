"""Report: one self-contained page, and the `sweep` table behind its ablation plots."""

import pyarrow as pa

from thaw.reports.backtest import contents
from thaw.reports.rendering import render
from thaw.runtime.plan import REPORT
from thaw.runtime.workspace import Workspace
from thaw_core.stages.specs.ranking import ReportTask


def run(task: ReportTask, workspace: Workspace) -> None:
    sweep = sweep_rows(task)
    render("page.html", contents(task, workspace, sweep.to_pandas()), workspace.path / REPORT)
    task.outputs.sweep.write(sweep)


def sweep_rows(task: ReportTask) -> pa.Table:
    """The metrics of each swept value. With no sweep, the table has the columns and no row."""

    def labelled(rows: pa.Table, setting: str, value: str) -> pa.Table:
        for name, text in (("value", value), ("setting", setting)):
            rows = rows.add_column(0, name, pa.repeat(text, len(rows)))
        return rows

    parts = [labelled(task.inputs.metrics.read().slice(0, 0), "", "")]
    for point in task.params.sweep:
        rows = task.inputs.swept[point.metrics].read()
        parts.append(labelled(rows, point.setting, point.value))
    return pa.concat_tables(parts)
