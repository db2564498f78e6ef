"""Summary: the agreement report, and its verdict as a table of one row."""

from collections import Counter
from math import isclose
from statistics import fmean
from typing import Any

import pyarrow as pa

from thaw.reports import plots
from thaw.reports.rendering import render
from thaw.reports.wording import baseline_of, counted, listed, whose
from thaw.runtime.plan import AGREEMENT_REPORT
from thaw.runtime.workspace import Workspace
from thaw_core.stages.specs.similarity import SummaryTask

REVIEWERS_SHOWN = 20


def run(task: SummaryTask, workspace: Workspace) -> None:
    read = {name: table.read() for name, table in task.inputs}
    rows = sorted(read["agreement"].to_pylist(), key=lambda row: -row["agreement"])
    gaps = {(row["method"], row["baseline"]): row for row in read["agreement_gaps"].to_pylist()}
    said, curves = verdict(rows, gaps), read["diversity"].to_pandas()
    named = [row for row in read["reviewers"].to_pylist() if row["reviewer"]]
    judged = read["judgments"].to_pydict()
    contents = {
        "verdict": said,
        "rows": rows,
        "gaps": gaps,
        "baseline": baseline_of([row["method"] for row in rows]),
        "leaders": leaders(rows),
        "votes": counted(sum(judged["votes"]), "vote"),
        # What a task's candidates lack of its credit is the share of "none".
        "declined": fmean(max(0, 1 - sum(shares)) for shares in judged["shares"]),
        "tied": counted(tied, "task") if (tied := sum(judged["is_tied"])) else None,
        "plots": {name: plots.diversity(its) for name, its in curves.groupby("method", sort=False)},
        "points": read["diversity"].to_pylist(),
        "reviewers": sorted(named, key=lambda row: -row["votes"] - row["checks"])[:REVIEWERS_SHOWN],
        "dropped": Counter(read["rejected_votes"]["reason"].to_pylist()),
    }
    render("agreement.html", contents, workspace.path / AGREEMENT_REPORT)
    task.outputs.summary.write(pa.table({"verdict": [said]}))


def leaders(best_first: list[dict[str, Any]]) -> list[str]:
    """The methods that share the highest agreement."""
    highest = best_first[0]["agreement"]
    return [row["method"] for row in best_first if isclose(row["agreement"], highest)]


def verdict(best_first: list[dict[str, Any]], gaps: dict[tuple[str, str], dict[str, Any]]) -> str:
    """Name the best methods, and those that the paired intervals do not put behind them."""
    best, names = best_first[0], leaders(best_first)
    others = [row["method"] for row in best_first[len(names) :]]
    if len(names) > 1:
        claim, pronoun = f"{listed(names)} tie for the best agreement", "them"
    else:
        claim, pronoun = f"{names[0]} agrees{' most often' if others else ''}", "it"
    text = (
        f"{claim} with {whose(best['labelled_by'])}: "
        f"in {best['agreement']:.1%} of {counted(best['tasks'], 'task')}."
    )
    close = [other for other in others if any(gaps[name, other]["low"] <= 0 for name in names)]
    return f"{text} These tasks cannot tell {pronoun} from {listed(close)}." if close else text
