"""The commands `recommend` and `refresh`, from their settings to a release."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyarrow.compute as pc

from thaw.config import Values
from thaw.pipelines.builder import Pin, unpinned
from thaw.pipelines.serving import recommend_plan, refresh_plan
from thaw.runtime import failures, hub, inputs, session
from thaw.runtime.plan import BaseSnapshot, Command, Plan
from thaw.runtime.workspace import Workspace
from thaw.serving import inheriting, retention
from thaw.serving.manifest import ServingModel
from thaw_core.errors import InputError, StageError
from thaw_core.io import tables
from thaw_core.settings.runs import RUNS

Location = str | Path


def recommend(
    interactions: inputs.Given,
    items: inputs.Given | None,
    users: inputs.Given | None,
    out: Location,
    backtest: Location | None,
    defaults: bool,
    given: Values,
    quiet: bool,
) -> tuple[str, ...]:
    before = Workspace.open(out).release if Workspace(out).exists() else None
    fit = before.fit if before else None
    settings, chosen = inheriting.for_recommend(given, backtest, None if defaults else fit)
    changes = fit and inheriting.what_changed(fit.settings, settings)
    are_changes = fit is not None and settings.serving.log == "changes"
    if fit and are_changes:
        settings = inheriting.for_changes(settings, fit)
    sources = inputs.describe(interactions, items, settings, out, are_changes, users)
    with session.open_session(out, quiet) as work, failures.running(work.workspace, "recommend"):
        if changes:
            work.display.say(changes)
        make = partial(recommend_plan, settings, sources, chosen)
        ran = _serve(work, "recommend", make, settings.serving.now)
        work.workspace.drop_plan("refresh")
    return ran


def refresh(
    interactions: inputs.Given,
    items: inputs.Given | None,
    users: inputs.Given | None,
    out: Location,
    given: Values,
    quiet: bool,
) -> tuple[str, ...]:
    Workspace.open(out).require_release()
    with session.open_session(out, quiet) as work, failures.running(work.workspace, "refresh"):
        fit = work.workspace.require_release().fit
        settings = inheriting.for_refresh(given, fit)
        sources = inputs.describe(interactions, items, settings, out, are_changes=True, users=users)
        require_same_encoder(fit)
        make = partial(refresh_plan, settings, sources)
        ran = _serve(work, "refresh", make, settings.serving.now)
        _drop_failed_refit(work.workspace)
    return ran


def require_same_encoder(fit: ServingModel) -> None:
    if RUNS[fit.run].needs_text_vectors and hub.pinned(fit.embed) != fit.embed:
        raise InputError(
            f"The text encoder in {fit.embed.model} has changed since the model was fitted: "
            "run thaw recommend again."
        )


def _drop_failed_refit(workspace: Workspace) -> None:
    """Delete the plan of a failed `recommend`, which `status` would otherwise show as stale."""
    if plan := workspace.plan("recommend"):
        own = [step for step in plan.steps if step.stage not in ("publish", "monitor", "release")]
        if set(workspace.states(own)) != {"done"}:
            workspace.drop_plan("recommend")


def _serve(
    work: session.Session,
    command: Command,
    make: Callable[[BaseSnapshot, Pin], Plan],
    given_now: datetime | None,
) -> tuple[str, ...]:
    """Run a command's plan, and clear up after it, also if it is refused or fails."""
    workspace, before = work.workspace, work.workspace.release
    plan = work.planned(partial(make, _basis(workspace, command, make, given_now)))
    try:
        ran = work.run(plan)
    except (InputError, StageError):
        retention.clean(workspace, plan, before)
        raise
    if ran:
        retention.clean(workspace, plan, before)
    return ran


def _basis(
    workspace: Workspace,
    command: Command,
    make: Callable[[BaseSnapshot, Pin], Plan],
    given_now: datetime | None,
) -> BaseSnapshot:
    """The release and the time to plan on. A repeated command keeps both, so it can skip steps."""
    release, last = workspace.release, workspace.plan(command)
    basis = BaseSnapshot(
        earlier=release.tables if release else {}, now=given_now or datetime.now(UTC)
    )
    if not last or not last.basis:
        return basis
    is_released = release and release.command == command
    earlier, then = last.basis.earlier if is_released else basis.earlier, last.basis.now
    ingest = make(BaseSnapshot(earlier=earlier, now=basis.now), unpinned).steps[0]
    if workspace.states([ingest]) != ["done"]:
        return basis
    items, launch = tables.latest(workspace.table(ingest.outputs["items"])), pc.field("launched_at")
    launches = items and tables.dataset(items).count_rows((launch > then) & (launch <= basis.now))
    is_as_then = not launches and not given_now and not last.settings.serving.now
    return BaseSnapshot(earlier=earlier, now=then if is_as_then else basis.now)
