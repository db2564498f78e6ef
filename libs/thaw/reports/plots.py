"""The reports' plots, as inline SVG. Each is narrow enough to read on a phone."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from thaw.reports.verdict import at_length
from thaw_core.settings.runs import RUNS

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "thaw",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
}
_COLOURS = {
    "default": "#0b63c5",
    "default-no-llm": "#56b4e9",
    "text-history": "#009e73",
    "popular": "#7a7a7a",
    "trending": "#222222",
    "newest": "#8c564b",
    "repeat": "#a50f15",
    "item-knn": "#8a8a00",
    "id": "#d55e00",
    "content": "#8a5cc2",
    "aug": "#e69f00",
    "shuffled": "#cc79a7",
}
_WAYS = {"epsilon": "#d55e00", "noise": "#009e73", "thompson": "#0b63c5"}


def _line(run: str) -> dict[str, Any]:
    colour = _COLOURS.get(run) or _COLOURS[run.rpartition("-")[2]]
    return {"color": colour, "linestyle": "--" if RUNS[run].model == "neumf" else "-"}


@contextmanager
def _drawing(height: float, width: float = 4.4) -> Iterator[Figure]:
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        yield Figure(figsize=(width, height), layout="constrained")


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def curves(points: pd.DataFrame, metrics: pd.DataFrame) -> Markup | None:
    """Each run's cold recall against its warm recall, with a dot where it operates."""
    cold, warm = (
        at_length(metrics, group).set_index("run")["recall"] for group in ("cold", "warm")
    )
    if cold.empty or warm.empty or points.empty:
        return None
    with _drawing(3.8) as figure:
        axes = figure.subplots()
        for run in reversed(cold.index.intersection(points["run"], sort=False)):
            line = points[points["run"] == run].sort_values("level")
            axes.plot(100 * line["warm_recall"], 100 * line["cold_recall"], label=run, **_line(run))
            axes.plot(
                100 * warm[run], 100 * cold[run], "o", color=_line(run)["color"], clip_on=False
            )
        axes.set(xlabel="warm recall@50, %", ylabel="cold recall@50, %", xlim=0, ylim=0)
        figure.legend(loc="outside upper center", ncols=3, fontsize=9, columnspacing=1)
        return _svg(figure)


def by_sales(rows: pd.DataFrame, runs: list[str], k: int) -> Markup:
    """Replayed recall by how often the item had sold before that day. `rows` are of BREAKDOWN."""
    rows = rows[(rows["by"] == "sales") & (rows["k"] == k)]
    edges = [0, 1, 2, 4, 16, 64, 256]
    labels = ["0", "1", "2-3", "4-15", "16-63", "64-255", "more"]
    bins = pd.cut(rows["value"], [*edges, np.inf], right=False, labels=range(len(edges))).astype(
        int
    )
    with _drawing(3.4) as figure:
        axes = _recall_lines(figure, rows, bins, runs, k)
        axes.set_xticks(range(bins.max() + 1), labels[: bins.max() + 1], fontsize=9)
        axes.set(xlabel="the item's sales before that day")
        return _svg(figure)


def by_week(rows: pd.DataFrame, runs: list[str], k: int) -> Markup:
    """Replayed recall by the time since the fit, in at most twelve spans of whole weeks."""
    rows = rows[(rows["by"] == "week") & (rows["k"] == k)]
    span = rows["value"].max() // 12 + 1
    with _drawing(3.4) as figure:
        axes = _recall_lines(figure, rows, rows["value"] // span * span, runs, k)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.set(xlabel="weeks since the fit")
        return _svg(figure)


def _recall_lines(
    figure: Figure, rows: pd.DataFrame, bins: pd.Series, runs: list[str], k: int
) -> Any:
    axes = figure.subplots()
    sums = rows.assign(hits=rows["recall"] * rows["queries"], bin=bins).groupby(["run", "bin"])
    recall = 100 * sums["hits"].sum() / sums["queries"].sum()
    for run in runs:
        axes.plot(recall[run], marker="o", markersize=4, label=run, clip_on=False, **_line(run))
    axes.set(ylabel=f"recall@{k}, %", ylim=0)
    figure.legend(loc="outside upper center", ncols=2)
    return axes


def ablation(rows: pd.DataFrame, setting: str) -> list[Markup]:
    """Cold recall, and warm recall, at each value of one setting, with intervals."""
    return [
        _ablation(rows, setting, group) for group in ("cold", "warm") if group in set(rows["group"])
    ]


def _ablation(rows: pd.DataFrame, setting: str, group: str) -> Markup:
    values = list(rows["value"].unique())
    with _drawing(3.6) as figure:
        axes = figure.subplots()
        for run, line in at_length(rows, group).groupby("run", sort=False):
            recall, low, high = 100 * line[["recall", "low", "high"]].to_numpy().T
            spread = [abs(recall - low), abs(high - recall)]
            places = [values.index(value) for value in line["value"]]
            axes.errorbar(places, recall, spread, marker="o", capsize=3, label=run, **_line(run))
        axes.set_xticks(range(len(values)), [value.rpartition("/")[2] for value in values])
        axes.set(
            xlabel=setting, ylabel=f"{group} recall@50, %", ylim=0, xlim=(-0.5, len(values) - 0.5)
        )
        figure.legend(loc="outside upper center", ncols=3, fontsize=9, columnspacing=1)
        return _svg(figure)


def diversity(rows: pd.DataFrame) -> list[Markup]:
    """One method's agreement, and its relevance, against its diversity.

    They are two figures, so that a narrow screen can put one under the other.
    """
    return [_against_diversity(rows, column) for column in ("agreement", "relevance")]


def _against_diversity(rows: pd.DataFrame, column: str) -> Markup:
    with _drawing(3.2) as figure:
        axes = figure.subplots()
        for way, line in rows.groupby("exploration", sort=False):
            style: dict[str, Any] = {"color": _WAYS[way], "marker": "o", "markersize": 4}
            style["linestyle"] = "--" if way == "thompson" else "-"  # it may lie on noise's line
            axes.plot(line["diversity"], 100 * line[column], label=way, **style)
            if column == "agreement":
                low, high = 100 * line["low"], 100 * line["high"]
                axes.fill_between(line["diversity"], low, high, color=_WAYS[way], alpha=0.12, lw=0)
        axes.set(xlabel="distinct items in ten draws", ylabel=f"{column}, %")
        if column == "relevance":
            axes.set(ylim=(0, 105))
        figure.legend(loc="outside upper center", ncols=3)
        return _svg(figure)
