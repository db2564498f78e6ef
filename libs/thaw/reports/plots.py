"""The report's plots, as inline SVG."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from thaw.reports.verdict import at_list_length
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
def _drawing(height: float, width: float = 9) -> Iterator[Figure]:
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
        at_list_length(metrics, group).set_index("run")["recall"] for group in ("cold", "warm")
    )
    if cold.empty or warm.empty:
        return None
    with _drawing(3.8) as figure:
        axes = figure.subplots()
        for run in reversed(cold.index):
            line = points[points["run"] == run].sort_values("level")
            axes.plot(100 * line["warm_recall"], 100 * line["cold_recall"], label=run, **_line(run))
            axes.plot(
                100 * warm[run], 100 * cold[run], "o", color=_line(run)["color"], clip_on=False
            )
        axes.set(xlabel="warm recall@50, %", ylabel="cold recall@50, %", xlim=0, ylim=0)
        figure.legend(loc="outside right upper")
        return _svg(figure)


def ablation(rows: pd.DataFrame, setting: str) -> Markup:
    """Cold and warm recall at each value of one setting, with intervals."""
    values = list(rows["value"].unique())
    with _drawing(3.2) as figure:
        for axes, group in zip(figure.subplots(1, 2), ("cold", "warm"), strict=True):
            for run, line in at_list_length(rows, group).groupby("run", sort=False):
                recall, low, high = 100 * line[["recall", "low", "high"]].to_numpy().T
                spread = [abs(recall - low), abs(high - recall)]
                places = [values.index(value) for value in line["value"]]
                label = run if group == "warm" else None
                axes.errorbar(
                    places, recall, spread, marker="o", capsize=3, label=label, **_line(run)
                )
            axes.set_xticks(range(len(values)), [value.rpartition("/")[2] for value in values])
            axes.set(
                xlabel=setting,
                ylabel=f"{group} recall@50, %",
                ylim=0,
                xlim=(-0.5, len(values) - 0.5),
            )
        figure.legend(loc="outside right upper")
        return _svg(figure)


def diversity(rows: pd.DataFrame) -> list[Markup]:
    """One method's agreement, and its relevance, against its diversity.

    They are two figures, so that a narrow screen can put one under the other.
    """
    return [_against_diversity(rows, column) for column in ("agreement", "relevance")]


def _against_diversity(rows: pd.DataFrame, column: str) -> Markup:
    with _drawing(3.2, width=4.4) as figure:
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
