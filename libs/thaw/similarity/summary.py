"""Summary: the agreement report, and its verdict as a table of one row."""

from collections import Counter
from typing import Any

import pyarrow as pa

from thaw.plan import AGREEMENT_REPORT
from thaw.report import plots
from thaw.report.rendering import render
from thaw.similarity.wording import baseline_of, whose
from thaw.workspace import Workspace
from thaw_core import tables
from thaw_core.tasks import Task

REVIEWERS_SHOWN = 20


def run(task: Task, workspace: Workspace) -> None:
    read = {name: tables.read(table) for name, table in task.inputs.items()}
    rows = sorted(read["agreement"].to_pylist(), key=lambda row: -row["agreement"])
    gaps = {(row["method"], row["baseline"]): row for row in read["agreement_gaps"].to_pylist()}
    said, curves = verdict(rows, gaps), read["diversity"].to_pandas()
    named = [row for row in read["reviewers"].to_pylist() if row["reviewer"]]
    contents = {
        "verdict": said,
        "rows": rows,
        "gaps": gaps,
        "baseline": baseline_of([row["method"] for row in rows]),
        "votes": len(read["votes"]),
        "declined": read["judgments"]["choice"].null_count / len(read["judgments"]),
        "plots": {name: plots.diversity(its) for name, its in curves.groupby("method", sort=False)},
        "points": read["diversity"].to_pylist(),
        "reviewers": sorted(named, key=lambda row: -row["votes"])[:REVIEWERS_SHOWN],
        "dropped": Counter(read["rejected_votes"]["reason"].to_pylist()),
    }
    render("agreement.html", contents, workspace.path / AGREEMENT_REPORT)
    tables.write(task, "summary", pa.table({"verdict": [said]}))


def verdict(best_first: list[dict[str, Any]], gaps: dict[tuple[str, str], dict[str, Any]]) -> str:
    best, *others = best_first
    text = (
        f"{best['method']} agrees {'most often ' if others else ''}with "
        f"{whose(best['labelled_by'])}: in {best['agreement']:.1%} of {best['tasks']:,} tasks."
    )
    close = [row["method"] for row in others if gaps[best["method"], row["method"]]["low"] <= 0]
    return f"{text} These tasks cannot tell it from {', '.join(close)}." if close else text
