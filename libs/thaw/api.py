"""The Python API. The command line is these verbs, and prints what they return."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from thaw import checkup, exporting, hub, timings
from thaw.config import gather, settings_from
from thaw.display import Display
from thaw.engines import spark
from thaw.engines.local import LocalEngines
from thaw.plan import REPORT, Step, backtest_plan
from thaw.runner import run_steps
from thaw.shop import write_shop
from thaw.workspace import Workspace
from thaw_core import sources, tables
from thaw_core.errors import InputError
from thaw_core.settings import Embed, Judge, Settings

Location = str | Path
DEMO_SETTINGS = {"sample.max_queries": 48, "train.epochs": 6, "train.width": 64}


@dataclass(frozen=True)
class Results:
    """A backtest's folder. `Results(DIR)` opens one that was computed earlier."""

    path: Location
    ran: tuple[str, ...] = ()
    """The steps that this call computed rather than skipped."""

    def table(self, name: str) -> pd.DataFrame:
        """A whole table, in memory. `export` streams one that is too large for that."""
        return tables.read(Workspace.open(self.path).current(name)).to_pandas()

    @property
    def report(self) -> Path:
        return Path(self.path, REPORT)

    @property
    def metrics(self) -> pd.DataFrame:
        return self.table("metrics")


def backtest(
    interactions: Location,
    items: Location,
    out: Location,
    *,
    until: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Split, judge, train, rank and evaluate, skipping every step that is up to date.

    `settings` maps dotted names, or nested sections, to values, and overrides the `config` file.
    """
    chosen = settings_from(gather(config, settings or {}))
    described = {
        "interactions": sources.describe("interactions", interactions, chosen.ingest.columns),
        "items": sources.describe("items", items, chosen.ingest.columns),
    }
    wanted = backtest_plan(chosen, described).until(until)
    spark.java_version()
    workspace = Workspace.create(out)
    with workspace.locked(), Display(quiet) as display:
        for model in _models(wanted):
            hub.require(model, display.say)
        plan = backtest_plan(chosen, described, _pinned)
        workspace.adopt(plan)
        size = sum(source.size for source in described.values())
        with LocalEngines(workspace, chosen.resources, size, display.say) as engines:
            ran = run_steps(plan, until, workspace, engines, display)
    return Results(workspace.path, tuple(ran))


def _models(steps: list[Step]) -> set[Embed | Judge]:
    sections: dict[str, type[Embed | Judge]] = {"embed": Embed, "judge": Judge}
    return {sections[s.stage](**s.params[s.stage]) for s in steps if s.stage in sections}


def _pinned(settings: Settings) -> Settings:
    models = {"embed": hub.pinned(settings.embed), "judge": hub.pinned(settings.judge)}
    return settings.model_copy(update=models)


def demo(
    out: Location = "thaw-demo",
    *,
    until: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """A backtest on a small shop that thaw generates, and keeps in `out`/shop."""
    values = DEMO_SETTINGS | gather(config, settings or {})
    settings_from(values)  # refuse before anything is written
    spark.java_version()
    interactions, items = write_shop(Workspace.create(out).path / "shop")
    Display(quiet).say("This shop is synthetic. Its figures show what thaw does, not how well.")
    return backtest(interactions, items, out, until=until, settings=values, quiet=quiet)


def export(out: Location, table: str, to: Location) -> Path:
    """Write a table as .parquet, .csv or .jsonl. A stale table is refused."""
    workspace, path = Workspace.open(out), Path(to).expanduser().resolve()
    snapshot = workspace.current(table)
    protected = [workspace.table(""), *(source.path for source in workspace.plan.sources.values())]
    if any(path.is_relative_to(other) for other in protected):
        raise InputError(
            f"{to} is part of this backtest's input or tables: give --to another path."
        )
    exporting.write(snapshot, path)
    return path


def status(out: Location) -> pd.DataFrame:
    """Each step of the last command: done, running, stale or to do, and how long it took."""
    workspace = Workspace.open(out)
    plan, seconds, is_busy = workspace.plan, timings.read(workspace), workspace.is_busy
    has_changed = bool(changed_sources(out))
    rows = []
    for step, state in zip(plan.steps, workspace.states(plan.steps), strict=True):
        is_running = is_busy and seconds.get(step.label, 0) is None
        shown = "running" if is_running else "stale" if has_changed and state == "done" else state
        rows.append((step.label, shown, seconds.get(step.label), list(step.outputs.values())))
    return pd.DataFrame(rows, columns=["step", "state", "seconds", "tables"])


def changed_sources(out: Location) -> list[str]:
    """The input files that have changed since the last command read them."""
    return [
        source.path
        for source in Workspace.open(out).plan.sources.values()
        if Path(source.path).exists() and sources.state(Path(source.path)) != source.state
    ]


def doctor() -> list[checkup.Check]:
    """What this machine has and lacks. It starts and fetches nothing."""
    return list(checkup.checks(settings_from({})))
