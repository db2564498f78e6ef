"""Results on standard output."""

from collections.abc import Iterable, Sequence

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from thaw.checkup import Check
from thaw.display import duration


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
    if rows.empty:
        print(f"{heading}: there is no query to measure on.")
        return
    figures = {(row.run, row.group, row.k): row for row in rows.itertuples()}
    queries = dict(zip(rows["group"], rows["queries"], strict=True))
    counts = " and ".join(f"{queries.get(group, 0):,} {group}" for group in ("cold", "warm"))
    for k in (10, 50):
        _print(
            f"{heading}: recall@{k} in %, with 95% intervals, on {counts} queries",
            ["run", *queries, "cold slots"],
            (
                [
                    run,
                    *(_interval(figures[run, group, k]) for group in queries),
                    _slots(figures[run, "all", k]),
                ]
                for run in rows["run"].unique()
            ),
        )


def _interval(row: pd.Series) -> str:
    return f"{100 * row.recall:4.1f} ({100 * row.low:.1f}-{100 * row.high:.1f})"


def _slots(row: pd.Series) -> str:
    return "" if pd.isna(row.cold_slot_share) else f"{row.cold_slot_share:.0%}"


def status(steps: pd.DataFrame) -> None:
    def cells(row: pd.Series) -> list[str]:
        took = "" if pd.isna(row.seconds) else duration(row.seconds)
        return [row.step, row.state, took, " ".join(row.tables)]

    _print(None, ["step", "state", "took", "tables"], map(cells, steps.itertuples()))


def checks(found: Iterable[Check]) -> None:
    rows = ([check.name, "ok" if check.ok else "PROBLEM", check.detail] for check in found)
    _print(None, ["check", "state", "detail"], rows)
