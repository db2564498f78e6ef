"""Summary: render the agreement report, and store its verdict in a table of one row."""

from collections import Counter
from math import isclose
from statistics import fmean
from typing import Any

import pyarrow as pa

from thaw.reports import plots
from thaw.reports.phrases import baseline_of, counted, join_names, whose
from thaw.reports.rendering import render
from thaw.runtime.plan import AGREEMENT_REPORT
from thaw.runtime.workspace import Workspace
from thaw_core.stages.specs.similarity import SummaryTask

REVIEWERS_SHOWN = 20


def run(task: SummaryTask, workspace: Workspace) -> None:
    inputs, diversity = task.inputs, task.inputs.diversity.read()
    rows = sorted(inputs.agreement.read().to_pylist(), key=lambda row: -row["agreement"])
    gaps = {
        (row["method"], row["baseline"]): row for row in inputs.agreement_gaps.read().to_pylist()
    }
    verdict_text, curves = format_verdict(rows, gaps), diversity.to_pandas()
    named = [row for row in inputs.reviewers.read().to_pylist() if row["reviewer"]]
    judged = inputs.judgments.read().to_pydict()
    contents = {
        "verdict": verdict_text,
        "rows": rows,
        "gaps": gaps,
        "baseline": baseline_of([row["method"] for row in rows]),
        "leaders": find_leaders(rows),
        "votes": counted(sum(judged["votes"]), "vote"),
        # The share of "none of the above" is whatever the candidates' shares leave.
        "declined": fmean(max(0, 1 - sum(shares)) for shares in judged["shares"]),
        "tied": counted(tied, "task") if (tied := sum(judged["is_tied"])) else None,
        "plots": {
            name: plots.diversity(points) for name, points in curves.groupby("method", sort=False)
        },
        "points": diversity.to_pylist(),
        "reviewers": sorted(named, key=lambda row: -row["votes"] - row["checks"])[:REVIEWERS_SHOWN],
        "dropped": Counter(inputs.rejected_votes.read()["reason"].to_pylist()),
    }
    render("agreement.html", contents, workspace.path / AGREEMENT_REPORT)
    task.outputs.summary.write(pa.table({"verdict": [verdict_text]}))


def find_leaders(best_first: list[dict[str, Any]]) -> list[str]:
    """Return the methods that tie for the highest agreement."""
    highest = best_first[0]["agreement"]
    return [row["method"] for row in best_first if isclose(row["agreement"], highest)]


def format_verdict(
    best_first: list[dict[str, Any]], gaps: dict[tuple[str, str], dict[str, Any]]
) -> str:
    """Return a sentence that names the best methods, and any that are not significantly worse."""
    best, names = best_first[0], find_leaders(best_first)
    others = [row["method"] for row in best_first[len(names) :]]
    if len(names) > 1:
        claim, pronoun = f"{join_names(names)} tie for the best agreement", "them"
    else:
        claim, pronoun = f"{names[0]} agrees{' most often' if others else ''}", "it"
    text = (
        f"{claim} with {whose(best['labelled_by'])}: "
        f"in {best['agreement']:.1%} of {counted(best['tasks'], 'task')}."
    )
    indistinguishable = [
        other for other in others if any(gaps[name, other]["low"] <= 0 for name in names)
    ]
    return (
        f"{text} These tasks cannot tell {pronoun} from {join_names(indistinguishable)}."
        if indistinguishable
        else text
    )
