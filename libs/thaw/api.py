"""The Python API. The command line is these verbs, and prints what they return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from thaw import checkup, exporting
from thaw.annotation import REVIEW_PORT, REVIEW_VOTES
from thaw.annotation import crowd as ground_truth
from thaw.annotation.reading import JudgmentsFile
from thaw.config import gather, settings_from
from thaw.console.display import Display
from thaw.engines import spark
from thaw.pipelines.backtest import audit_plan, backtest_plan
from thaw.pipelines.builder import Pin, unpinned
from thaw.pipelines.similarity import agreement_plan, similar_plan
from thaw.runtime import inputs, scheduling, session, timings
from thaw.runtime.inputs import Given
from thaw.runtime.plan import AGREEMENT_REPORT, REPORT, Plan
from thaw.runtime.workspace import Workspace
from thaw.serving import commands
from thaw.synthetic import write_shop
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath

if TYPE_CHECKING:
    from thaw.serving.loading import Model

Location = str | Path
DEMO_SETTINGS = {
    "sample.max_queries": 48,
    "audit.first_pairs": 150,
    "train.epochs": 6,
    "train.width": 64,
}


@dataclass(frozen=True)
class Results:
    """A command's folder. `Results(DIR)` opens one that was computed earlier."""

    path: Location
    ran: tuple[str, ...] = ()
    """The steps that this call computed rather than skipped."""
    page: str = REPORT

    def table(self, name: str) -> pd.DataFrame:
        """A whole table, in memory. `export` streams one that is too large for that."""
        return tables.read(Workspace.open(self.path).current(name)).to_pandas()

    @property
    def report(self) -> Location:
        """A Path, or the URL if the folder is on S3."""
        page = StoredPath.of(self.path) / self.page
        return page.text if page.is_remote else Path(self.path, self.page)

    @property
    def metrics(self) -> pd.DataFrame:
        return self.table("metrics")


def backtest(
    interactions: Given,
    items: Given | None = None,
    out: Location | None = None,
    *,
    until: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Split, judge, train, rank and evaluate, skipping every step that is up to date.

    The log and the catalog are each a path, a list of paths, a pandas DataFrame or an Arrow table.
    Without `items`, titles come from the log.
    `settings` maps dotted names, or nested sections, to values, and overrides the `config` file.
    """
    chosen = settings_from(gather(config, settings or {}))
    out = _required(out)
    described = inputs.describe(interactions, items, chosen, out)
    return _run(partial(backtest_plan, chosen, described), out, until, quiet)


def stage(out: Location, name: str, *, quiet: bool = False) -> Results:
    """Run one stage of the backtest that is planned in `out`, on the engine that launched this."""
    if changed := changed_sources(out) if name == "ingest" else None:
        raise InputError(f"{changed[0]} has changed since it was planned: plan the backtest again.")
    return Results(Workspace(out).path.for_users, scheduling.run_stage(out, name, quiet))


def audit(
    interactions: Given,
    items: Given | None = None,
    out: Location | None = None,
    *,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """How well each judge predicts validation events, and what it would cost: the `audit` table."""
    chosen = settings_from(gather(config, settings or {}))
    out = _required(out)
    described = inputs.describe(interactions, items, chosen, out)
    return _run(partial(audit_plan, chosen, described), out, None, quiet)


def recommend(
    interactions: Given,
    items: Given | None = None,
    out: Location | None = None,
    *,
    k: int | None = None,
    backtest: Location | None = None,
    defaults: bool = False,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Fit on the whole log, and write each user's top k: the `recommendations` table.

    With the folder of a `backtest`, its settings and choices are used, and validation is skipped.
    A folder that already serves lists keeps its settings, unless `defaults` is true.
    """
    given = gather(config, settings or {}, {} if k is None else {"serving.k": k})
    out = _required(out)
    ran = commands.recommend(interactions, items, out, backtest, defaults, given, quiet)
    return Results(Workspace(out).path.for_users, ran)


def refresh(
    interactions: Given,
    items: Given | None = None,
    out: Location | None = None,
    *,
    k: int | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Add these events and catalog rows to those known, and write new lists. Nothing is trained."""
    given = gather(config, settings or {}, {} if k is None else {"serving.k": k})
    out = _required(out)
    ran = commands.refresh(interactions, items, out, given, quiet)
    return Results(Workspace(out).path.for_users, ran)


def similar(
    items: Given,
    out: Location,
    *,
    k: int | None = None,
    judgments: Location | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Each item's k nearest others, by text alone: the `similar` table. Also `tasks` to review.

    With `judgments`, the lists are learned from them, and the tasks are where it is least sure.
    """
    learned = {} if judgments is None else {"similar.method": "feedback"}
    given = gather(config, settings or {}, {} if k is None else {"similar.k": k})
    chosen = settings_from(learned | given)
    described = inputs.describe_catalog(items, chosen, out)
    judged = None if judgments is None else JudgmentsFile.at(judgments)
    return _run(partial(similar_plan, chosen, described, judged), out, None, quiet)


def agreement(
    items: Given,
    judgments: Location,
    out: Location,
    *,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """How often each of the `methods` picks what a person picked: the `agreement` table."""
    chosen = settings_from(gather(config, settings or {}))
    described = inputs.describe_catalog(items, chosen, out)
    make = partial(agreement_plan, chosen, described, JudgmentsFile.at(judgments))
    return replace(_run(make, out, None, quiet), page=AGREEMENT_REPORT)


def review(out: Location, *, port: int = REVIEW_PORT, votes: int = REVIEW_VOTES) -> None:
    """Serve the review page on loopback until interrupted. Each task gets this many `votes`."""
    from thaw.annotation.server import serve  # FastAPI is slow to import

    serve(Workspace.open(out), port, votes)


def crowd(out: Location, to: Location) -> list[Path]:
    """Write the review tasks as a SageMaker Ground Truth input manifest, and its template."""
    return ground_truth.write(Workspace.open(out), Path(to).expanduser().resolve())


def load(out: Location) -> "Model":
    """The model behind the published lists, to ask in this process."""
    from thaw.serving.loading import Model  # torch takes seconds to import

    return Model(out)


def _required(out: Location | None) -> Location:
    """`out` has a default only because it follows `items`, which may be left out."""
    if out is None:
        raise InputError('The output folder is missing: give it as out="DIR".')
    return out


def _run(make: Callable[[Pin], Plan], out: Location, until: str | None, quiet: bool) -> Results:
    make(unpinned).until(until)  # refuse before anything is written
    with session.open_session(out, quiet) as work:
        return Results(work.workspace.path.for_users, work.run(work.planned(make, until), until))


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
    interactions, items = write_shop(str(Workspace.create(out).path / "shop"))
    Display(quiet).say("This shop is synthetic. Its figures show what thaw does, not how well.")
    return backtest(interactions, items, out, until=until, settings=values, quiet=quiet)


def export(out: Location, table: str, to: Location) -> Path:
    """Write a table as .parquet, .csv or .jsonl. A stale table is refused."""
    if "://" in str(to):
        raise InputError("--to cannot be a URL: give a path, and copy the file from there.")
    workspace, path = Workspace.open(out), Path(to).expanduser().resolve()
    snapshot = workspace.current(table)
    protected = [workspace.table("")]
    for source in (source for plan in workspace.plans.values() for source in plan.sources.values()):
        protected += [location.text for location in source.stored_paths]
        protected += [file for group in source.groups for file in group.files]
    if any(path.is_relative_to(other) for other in protected):
        raise InputError(f"{to} is part of this folder's input or tables: give --to another path.")
    exporting.write(snapshot, path)
    return path


def status(out: Location) -> pd.DataFrame:
    """Each step of each command run here: done, running, stale or to do, and how long it took."""
    workspace = Workspace.open(out)
    seconds, is_busy, rows = timings.read(workspace), workspace.is_busy, dict[str, object]()
    for plan in workspace.plans.values():
        has_changed = bool(_changed(plan))
        for step, state in zip(plan.steps, workspace.states(plan.steps), strict=True):
            is_running = is_busy and seconds.get(step.label, 0) is None
            is_stale = has_changed and state == "done"
            shown = "running" if is_running else "stale" if is_stale else state
            row = step.label, shown, seconds.get(step.label), list(step.outputs.values())
            if step.label not in rows or shown in ("done", "running"):  # commands share steps
                rows[step.label] = row
    return pd.DataFrame(rows.values(), columns=["step", "state", "seconds", "tables"])


def changed_sources(out: Location) -> list[str]:
    """The input files that have changed since they were read."""
    return sorted({path for plan in Workspace.open(out).plans.values() for path in _changed(plan)})


def _changed(plan: Plan) -> list[str]:
    """Published lists are meant to outlive their input, and an object store may be out of reach."""
    read = () if plan.command in ("recommend", "refresh") else plan.sources.values()
    changed = [source.path for source in read if inputs.has_changed(source)]
    judged = (JudgmentsFile(**step.params) for step in plan.steps if step.stage == "judgments")
    return changed + [each.path for each in judged if each.has_changed]


def doctor() -> list[checkup.Check]:
    """What this machine has and lacks. It starts and fetches nothing."""
    return list(checkup.checks(settings_from({})))
