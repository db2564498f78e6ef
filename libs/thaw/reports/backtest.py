"""What the backtest's report shows."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thaw.console import notes
from thaw.reports import plots
from thaw.reports.examples import examples
from thaw.reports.runs import describe
from thaw.reports.verdict import Verdict, decide, judge_note, nearest_cutoff, ranked_runs
from thaw.runtime import timings
from thaw.runtime.workspace import Workspace
from thaw.synthetic import EVENTS_FILE
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.settings.runs import RUNS
from thaw_core.stages.specs.evaluating import ReportTask
from thaw_core.store.audit import read_verdict
from thaw_core.store.metadata import read_metadata
from thaw_core.store.nightly import read_rankers

PLOTTED_RUNS = 4


def contents(task: ReportTask, workspace: Workspace, sweep: pd.DataFrame) -> dict[str, Any]:
    """The template's variables. `verdict` is also stored as a table."""
    settings, inputs = task.params.settings, task.inputs
    replayed, gaps, validation, breakdown = (
        table.read().to_pandas()
        for table in (
            inputs.replay_metrics,
            inputs.replay_comparisons,
            inputs.validation_metrics,
            inputs.replay_breakdown,
        )
    )
    k, counts = nearest_cutoff(settings.serving.k), inputs.counts.read_counts()
    ranked = ranked_runs(validation, list(replayed["run"].unique()), k)
    verdict = decide(ranked, replayed, gaps, k, counts)
    shown = verdict.challenger or verdict.run
    plotted = list(dict.fromkeys(filter(None, [shown, verdict.baseline, *ranked])))[:PLOTTED_RUNS]
    models = {name: read_metadata(table) for name, table in inputs.models.items()}
    audit = inputs.audit.read().to_pylist() if inputs.audit else []
    has_passed = inputs.audit is not None and read_verdict(inputs.audit).beats_chance
    is_trusted = has_passed or not settings.audit.required
    files = [Path(source.path).name for source in workspace.plans["backtest"].sources.values()]
    seconds, frozen = _stage_seconds(workspace), inputs.metrics.read().to_pandas()
    return {
        "files": files,
        "is_synthetic": EVENTS_FILE in files,
        "settings": settings,
        "k": k,
        "verdict": verdict,
        "shown": shown,
        "runs": ranked_runs(replayed, ranked, k),
        "descriptions": {run: describe(run) for run in ranked},
        "replayed": _by_key(replayed),
        "gaps": _gaps(gaps, verdict, k),
        "trials": _trials(read_rankers(inputs.rankers).get(shown), k),
        "variety": _variety(read_rankers(inputs.rankers).get(shown), k),
        "rule_costs": [row for row in inputs.rule_costs.read().to_pylist() if row["k"] == k],
        "by_sales": plots.by_sales(breakdown, plotted, k),
        "by_week": plots.by_week(breakdown, plotted, k),
        "examples": examples(task, verdict.run),
        "is_judged": any(RUNS[name].labels for name in ranked),
        "is_trusted": is_trusted,
        "audit": audit,
        "judge_note": judge_note(models.get("default"), is_trusted, gaps),
        "llm_seconds": sum(seconds.get(stage, 0) for stage in ("sample", "audit", "judge")),
        "frozen": _by_key(frozen),
        "curves": plots.curves(inputs.curves.read().to_pandas(), frozen),
        "exposure": list(notes.exposure(inputs.exposure, inputs.metrics, inputs.curves)),
        "choices": {name: notes.choice(model) for name, model in models.items()},
        "ablations": [
            plot
            for name, rows in sweep.groupby("setting", sort=False)
            for plot in plots.ablation(rows, name)
        ],
        "profile": inputs.profile.read_counts(),
        "counts": counts,
        "seconds": seconds,
    }


def _by_key(metrics: pd.DataFrame) -> dict[tuple[str, str, int], Any]:
    return {(row.run, row.group, row.k): row for row in metrics.itertuples()}


def _gaps(comparisons: pd.DataFrame, verdict: Verdict, k: int) -> dict[str, Any]:
    """By group, the challenger's recall less the baseline's."""
    pair = (comparisons["run"] == verdict.challenger) & (
        comparisons["baseline"] == verdict.baseline
    )
    return {row.group: row for row in comparisons[pair & (comparisons["k"] == k)].itertuples()}


def _trials(ranker: RankerParameters | None, k: int) -> dict[str, Any] | None:
    """A run's exposure policy, and known items' validation recall without and with its trials."""
    if ranker is None or not RUNS[ranker.run].blended:
        return None
    points = [point for point in ranker.curve if not point.policy.is_limited]
    levels, recalls = (
        [point.policy.level for point in points],
        [point.known_recall[k - 1] for point in points],
    )
    has_cost = bool(points) and ranker.policy.level > 0
    cost = (
        (recalls[0], float(np.interp(ranker.policy.level, levels, recalls))) if has_cost else None
    )
    return {"policy": ranker.policy, "cost": cost}


def _variety(ranker: RankerParameters | None, k: int) -> dict[str, Any] | None:
    if ranker is None or not ranker.per_family:
        return None
    return {"limit": ranker.per_family, "loss": ranker.family_loss(ranker.per_family, k)}


def _stage_seconds(workspace: Workspace) -> dict[str, float]:
    seconds, totals = timings.read(workspace), Counter[str]()
    for step in workspace.plans["backtest"].steps:
        totals[step.stage] += round(seconds.get(step.label) or 0)
    return {stage: total for stage, total in totals.items() if total}
