"""`recommend` and `refresh`, from settled settings to a release."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyarrow.compute as pc

from thaw import hub, inputs, session
from thaw.chains import Pin, unpinned
from thaw.config import Values
from thaw.plan import Command, Plan
from thaw.profiles import moment
from thaw.release import Fit, Release, Version
from thaw.serving import inheriting
from thaw.serving.plans import Basis, recommend_plan, refresh_plan
from thaw.workspace import Workspace
from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.runs import RUNS
from thaw_core.settings import PURCHASES

Location = str | Path
_FROM_STAGES = ("ingest", "embed", "train", "audience", "publish")


def recommend(
    interactions: inputs.Given,
    items: inputs.Given | None,
    out: Location,
    backtest: Location | None,
    given: Values,
    quiet: bool,
) -> tuple[str, ...]:
    settings, chosen = inheriting.for_recommend(given, backtest)
    sources = inputs.describe(interactions, items, settings, out)
    with session.opened(out, quiet) as work:
        workspace, before = work.workspace, work.workspace.release
        earlier = {"items": before.tables["items"]} if before else {}
        make = partial(recommend_plan, settings, sources, chosen)
        plan = _planned(work, "recommend", make, earlier, settings.serving.now)
        ran, versions = work.run(plan), _versions(workspace, plan)
        counts = tables.read_counts(workspace.snapshot(versions["profile"]))
        curve = (
            chosen.curve if chosen else inheriting.curve(workspace, "serving/", settings.runs[0])
        )
        is_same = before and all(
            before.tables.get(n) == versions.get(n) for n in ("model", "items")
        )
        fit = Fit(
            run=settings.runs[0],
            settings=settings,
            embed=plan.settings.embed,
            targets=settings.events.targets or (PURCHASES if "target types" in counts else None),
            curve=curve,
            fitted_at=before.fit.fitted_at if before and is_same else datetime.now(UTC),
            last_event=moment(counts["last event"]),
        )
        _release(workspace, plan, fit, versions)
        workspace.forget("refresh")
    return ran


def refresh(
    interactions: inputs.Given,
    items: inputs.Given | None,
    out: Location,
    given: Values,
    quiet: bool,
) -> tuple[str, ...]:
    Workspace.open(out).require_release()
    with session.opened(out, quiet) as work:
        workspace, before = work.workspace, work.workspace.require_release()
        fit, model = before.fit, before.tables.get("model")
        settings = inheriting.for_refresh(given, fit)
        sources = inputs.describe(interactions, items, settings, out, are_changes=True)
        if RUNS[fit.run].needs_text_vectors and hub.pinned(fit.embed) != fit.embed:
            raise InputError(
                f"The text encoder in {fit.embed.model} has changed since the model was fitted: "
                "run thaw recommend again."
            )
        earlier = {name: before.tables[name] for name in ("interactions", "hidden", "items")}
        make = partial(refresh_plan, settings, sources, fit, model)
        plan = _planned(work, "refresh", make, earlier, settings.serving.now)
        ran = work.run(plan)
        _release(
            workspace, plan, fit, _versions(workspace, plan) | ({"model": model} if model else {})
        )
    return ran


def _planned(
    work: session.Session,
    command: Command,
    make: Callable[[Basis, Pin], Plan],
    earlier: dict[str, Version],
    given_now: datetime | None,
) -> Plan:
    """A command that is repeated keeps its basis, so that it finds its steps up to date."""
    workspace, basis = work.workspace, Basis(earlier, given_now or datetime.now(UTC))
    if last := workspace.plan(command):
        params = {step.stage: step.params for step in last.steps}
        release, then = workspace.release, datetime.fromisoformat(params["audience"]["now"])
        is_published = release and release.command == command
        again = Basis(params["ingest"]["pinned"] if is_published else earlier, basis.now)
        ingest = make(again, unpinned).steps[0]
        if workspace.states([ingest]) == ["done"]:
            items = tables.latest(workspace.table(ingest.outputs["items"]))
            launch = pc.field("launched_at")
            launches = items and tables.dataset(items).count_rows(
                (launch > then) & (launch <= basis.now)
            )
            is_as_then = not launches and not given_now and not last.settings.serving.now
            basis = Basis(again.earlier, then if is_as_then else basis.now)
    return work.planned(partial(make, basis))


def _versions(workspace: Workspace, plan: Plan) -> dict[str, Version]:
    names = {
        name: table
        for step in plan.steps
        if step.stage in _FROM_STAGES and not step.is_validation
        for name, table in step.outputs.items()
    }
    names["user_vectors"] = next(s for s in plan.steps[::-1] if s.stage == "encode").outputs[
        "query_vectors"
    ]
    return {
        name: (table, tables.opened(workspace.table(table)).version())
        for name, table in names.items()
    }


def _release(workspace: Workspace, plan: Plan, fit: Fit, versions: dict[str, Version]) -> None:
    last = tables.read_counts(workspace.snapshot(versions["profile"]))["last event"]
    workspace.publish(
        Release(command=plan.command, fit=fit, last_event=moment(last), tables=versions)
    )
    # Each night replaces these tables whole. Delta keeps what was replaced in the last seven days.
    for table in plan.writers:
        tables.opened(workspace.table(table)).vacuum(dry_run=False)
