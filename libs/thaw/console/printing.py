"""Results on standard output."""

import shlex
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from thaw.console.display import duration
from thaw.erasure import Erasure
from thaw.runtime.workspace import Workspace
from thaw.serving.health import health, scorings
from thaw_core.io import tables

if TYPE_CHECKING:
    from thaw.checkup import Check

_AUDIENCE_SHOWN = 10


def _print(title: str | None, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    if title:
        console.print(f"\n{title}", style="bold")
    console.print(table)


def metrics(rows: pd.DataFrame, heading: str) -> None:
    """Print a `metrics` or `replay_metrics` table."""
    if rows.empty:
        print(f"{heading}: there is no query to measure on.")
        return
    figures = {(row.run, row.group, row.k): row for row in rows.itertuples()}
    queries = dict(zip(rows["group"], rows["queries"], strict=True))
    groups = [group for group in ("cold", "warm", "all", "unsold") if group in queries]
    counts = " and ".join(f"{queries.get(group, 0):,} {group}" for group in ("cold", "warm"))
    for k in (10, 50):
        _print(
            f"{heading}: recall@{k} in %, with 95% intervals, on {counts} queries",
            ["run", *groups, "cold slots"],
            (
                [
                    run,
                    *(_interval(figures[run, group, k]) for group in groups),
                    _slots(figures[run, "all", k]),
                ]
                for run in rows["run"].unique()
            ),
        )


def _interval(row: pd.Series) -> str:
    return f"{100 * row.recall:4.1f} ({100 * row.low:.1f}-{100 * row.high:.1f})"


def _slots(row: pd.Series) -> str:
    return "" if pd.isna(row.cold_slot_share) else f"{row.cold_slot_share:.0%}"


def _points(value: float, low: float, high: float) -> str:
    return "" if pd.isna(value) else f"{100 * value:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def audit(rows: pd.DataFrame) -> None:
    if rows.empty:
        print("Audit: validation has no query with titles to ask about.")
        return
    _print(
        "Audit: how often a judge prefers the real next item to a random one, in %, with 95% "
        "intervals. Chance is 50.",
        ["judge", "accuracy", "against text-similarity", "added to the model", "pairs", "says A"],
        (
            [
                row.judge,
                f"{100 * row.accuracy:.1f} ({100 * row.low:.1f}-{100 * row.high:.1f})",
                _points(row.gain, row.gain_low, row.gain_high),
                _points(row.added, row.added_low, row.added_high),
                f"{row.pairs:,}",
                "" if pd.isna(row.first_share) else f"{row.first_share:.0%}",
            ]
            for row in rows.itertuples()
        ),
    )
    llms = rows[(rows["judge"] != "default") & rows["job_tokens"].notna()]
    _print(
        "Speed, and the projected cost of judging for a backtest with these settings",
        ["judge", "model", "asking", "candidates/s", "tokens/s", "tokens", "time"],
        (
            [
                *(row.judge, row.model, row.asking, f"{row.candidates_per_second:,.1f}"),
                *(f"{row.tokens_per_second:,.0f}", f"{row.job_tokens:,.0f}"),
                duration(row.job_seconds),
            ]
            for row in llms.itertuples()
        ),
    )


def agreement(rows: pd.DataFrame, gaps: pd.DataFrame) -> None:
    from thaw.reports.phrases import baseline_of, counted, whose  # which imports SciPy

    rows, first = rows.sort_values("agreement", ascending=False, kind="stable"), rows.iloc[0]
    baseline = baseline_of(list(rows["method"]))
    against = {
        row.method: f"{row.difference:+.3f} ({row.low:+.3f} to {row.high:+.3f})"
        for row in gaps[gaps["baseline"] == baseline].itertuples()
    }
    _print(
        f"Agreement with {whose(first.labelled_by)} in {counted(first.tasks, 'task')}, "
        "with 95% intervals",
        ["method", "agreement", f"against {baseline}"],
        (
            [
                row.method,
                f"{row.agreement:.3f} ({row.low:.3f}-{row.high:.3f})",
                against.get(row.method, ""),
            ]
            for row in rows.itertuples()
        ),
    )


def published(out: str | Path) -> None:
    workspace = Workspace.open(out)
    (row,) = tables.read(workspace.current("published")).to_pylist()
    release = workspace.require_release()
    print(
        f"{row['users']:,} users have a list of up to {row['k']} items, from {release.fit.run}. "
        f"{row['new_items']:,} new items take {row['new_share']:.0%} of the slots."
    )
    for scoring in scorings(workspace, release)[-1:]:
        print(*map(_scored, scoring.values()), sep="\n")
    print(release.age(datetime.now(UTC)))
    table = workspace.table("recommendations")
    print(f"The lists are release {health(workspace).release}, in the Delta table {table}")
    print(f"To save them: thaw export {shlex.quote(str(out))} recommendations --to lists.csv")


def _scored(row: dict[str, Any]) -> str:
    """Describe a row of the `monitoring` table."""
    text = "The hold-out's previous lists" if row["is_holdout"] else "The previous lists"
    if row["events"]:
        text += (
            f" had a hit rate of {row['hit_rate']:.1%} on the new events "
            f"({row['hits']:,} of {row['events']:,})."
        )
    else:
        text += " had no new event to be scored on."
    return f"{text} {row['changed_share'] or 0:.0%} of the slots have changed."


def audience(rows: pd.DataFrame, file: str | None) -> None:
    if file:
        print(f"Rows written to {file}: {len(rows):,}")
        return
    first = rows[rows["rank"] <= _AUDIENCE_SHOWN].itertuples()
    cells = ([row.item_id, str(row.rank), row.user_id, f"{row.score:.3f}"] for row in first)
    _print(None, list(rows.columns), cells)
    print(f"To save all of them ({len(rows):,}), add --to audience.csv")


def erasure(result: Erasure) -> None:
    found, given = len(result.found), len(result.found) + len(result.not_found)
    print(f"Ids found: {found:,} of {given:,}. thaw's files in the folder now hold none of them.")
    if result.other_files:
        print(f"Also in the folder, and left as they are: {', '.join(result.other_files)}")
    if result.found:
        print(
            "Remove them from your own files too: events that are given again come back. Trained "
            "weights change at the next thaw recommend."
        )


def status(steps: pd.DataFrame) -> None:
    def cells(row: pd.Series) -> list[str]:
        took = "" if pd.isna(row.seconds) else duration(row.seconds)
        return [row.step, row.state, took, " ".join(row.tables)]

    _print(None, ["step", "state", "took", "tables"], map(cells, steps.itertuples()))


def checks(found: Iterable["Check"]) -> None:
    rows = ([check.name, "ok" if check.ok else "PROBLEM", check.detail] for check in found)
    _print(None, ["check", "state", "detail"], rows)
