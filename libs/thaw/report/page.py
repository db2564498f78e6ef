"""The page itself."""

from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from thaw import notes, timings
from thaw.plan import REPORT
from thaw.report import plots
from thaw.report.examples import examples
from thaw.report.rendering import render
from thaw.report.verdict import at_list_length, judge_note, ranked_runs, verdict
from thaw.shop import EVENTS_FILE
from thaw.workspace import Workspace
from thaw_core import tables
from thaw_core.cards import Card
from thaw_core.runs import RUNS
from thaw_core.settings import Settings
from thaw_core.tasks import Task


def run(task: Task, workspace: Workspace) -> None:
    sweep = sweep_rows(task)
    render("page.html", _contents(task, workspace, sweep.to_pandas()), workspace.path / REPORT)
    tables.write(task, "sweep", sweep)


def sweep_rows(task: Task) -> pa.Table:
    """The metrics of each swept value. With no sweep, the table has the columns and no row."""

    def labelled(rows: pa.Table, setting: str, value: str) -> pa.Table:
        for name, text in (("value", value), ("setting", setting)):
            rows = rows.add_column(0, name, pa.repeat(text, len(rows)))
        return rows

    parts = [labelled(tables.read(task.inputs["metrics"]).slice(0, 0), "", "")]
    for point in task.params["sweep"]:
        rows = tables.read(task.inputs[point["metrics"]])
        parts.append(labelled(rows, point["setting"], point["value"]))
    return pa.concat_tables(parts)


def _contents(task: Task, workspace: Workspace, sweep: pd.DataFrame) -> dict[str, Any]:
    settings = Settings(**task.params["settings"])
    metrics, validation, comparisons, curves = (
        tables.read(task.inputs[name]).to_pandas()
        for name in ("metrics", "validation_metrics", "comparisons", "curves")
    )
    ranked = ranked_runs(validation, list(settings.runs))
    cards = {name: Card.read(task.inputs[name]) for name in ranked if RUNS[name].is_trained}
    gaps = comparisons[comparisons["run"] == ranked[0]]
    files = [Path(source.path).name for source in workspace.plans["backtest"].sources.values()]
    audit = tables.read(task.inputs["audit"]).to_pylist() if "audit" in task.inputs else []
    beats_chance = any(row["beats_chance"] for row in audit if row["judge"] == "llm")
    is_trusted = beats_chance or not settings.audit.required
    return {
        "files": files,
        "is_synthetic": EVENTS_FILE in files,
        "settings": settings,
        "runs": ranked,
        "verdict": verdict(ranked, not validation.empty, metrics, comparisons),
        "judge_note": judge_note(cards.get("default"), is_trusted, comparisons),
        "audit": audit,
        "is_trusted": is_trusted,
        "is_judged": any(RUNS[name].labels for name in ranked),
        "figures": {(row.run, row.group, row.k): row for row in metrics.itertuples()},
        "gaps": {
            (row.baseline, group): row
            for group in ("cold", "warm", "all")
            for row in at_list_length(gaps, group).itertuples()
        },
        "choices": {name: notes.choice(card) for name, card in cards.items()},
        "exposure": list(
            notes.exposure(*(task.inputs[name] for name in ("exposure", "metrics", "curves")))
        ),
        "curves": plots.curves(curves, metrics),
        "ablations": [
            plots.ablation(rows, name) for name, rows in sweep.groupby("setting", sort=False)
        ],
        "examples": examples(task, ranked[0]),
        "profile": tables.read_counts(task.inputs["profile"]),
        "counts": tables.read_counts(task.inputs["counts"]),
        "seconds": _stage_seconds(workspace),
    }


def _stage_seconds(workspace: Workspace) -> dict[str, float]:
    seconds, totals = timings.read(workspace), Counter[str]()
    for step in workspace.plans["backtest"].steps:
        totals[step.stage] += round(seconds.get(step.label) or 0)
    return {stage: total for stage, total in totals.items() if total}
