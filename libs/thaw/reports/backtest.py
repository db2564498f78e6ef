"""What the backtest's report shows."""

from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from thaw.console import notes
from thaw.reports import plots
from thaw.reports.examples import examples
from thaw.reports.verdict import at_list_length, judge_note, ranked_runs, verdict
from thaw.runtime import timings
from thaw.runtime.workspace import Workspace
from thaw.synthetic import EVENTS_FILE
from thaw_core.settings.runs import RUNS
from thaw_core.stages.specs.ranking import ReportTask
from thaw_core.store.metadata import read_metadata


def contents(task: ReportTask, workspace: Workspace, sweep: pd.DataFrame) -> dict[str, Any]:
    settings = task.params.settings
    inputs = task.inputs
    metrics, validation, comparisons, curves = (
        table.read().to_pandas()
        for table in (inputs.metrics, inputs.validation_metrics, inputs.comparisons, inputs.curves)
    )
    ranked = ranked_runs(validation, list(settings.runs))
    cards = {name: read_metadata(table) for name in ranked if (table := inputs.models.get(name))}
    gaps = comparisons[comparisons["run"] == ranked[0]]
    files = [Path(source.path).name for source in workspace.plans["backtest"].sources.values()]
    audit = task.inputs.audit.read().to_pylist() if task.inputs.audit else []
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
        "exposure": list(notes.exposure(inputs.exposure, inputs.metrics, inputs.curves)),
        "curves": plots.curves(curves, metrics),
        "ablations": [
            plots.ablation(rows, name) for name, rows in sweep.groupby("setting", sort=False)
        ],
        "examples": examples(task, ranked[0]),
        "profile": task.inputs.profile.read_counts(),
        "counts": task.inputs.counts.read_counts(),
        "seconds": _stage_seconds(workspace),
    }


def _stage_seconds(workspace: Workspace) -> dict[str, float]:
    seconds, totals = timings.read(workspace), Counter[str]()
    for step in workspace.plans["backtest"].steps:
        totals[step.stage] += round(seconds.get(step.label) or 0)
    return {stage: total for stage, total in totals.items() if total}
