"""Release: make the pending lists, and all that the next refresh builds on, the published ones."""

from datetime import UTC, datetime

from thaw.runtime.plan import Command
from thaw.runtime.workspace import Workspace
from thaw.serving.manifest import Release, ServingModel
from thaw.serving.release import keep, publish
from thaw_core.data.times import as_datetime
from thaw_core.errors import InputError
from thaw_core.io import count_rows, profile_rows, tables
from thaw_core.io.tables import Snapshot
from thaw_core.settings import PURCHASES, Resources, Settings
from thaw_core.stages.specs.serving import FitSettings, ReleaseTask
from thaw_core.stages.tables import CountsTable


def run(task: ReleaseTask, workspace: Workspace) -> None:
    before = workspace.release
    if before:
        old = workspace.snapshot(before.tables["published"])
        _require_coverage(old, task.inputs.published, task.params.min_coverage)
    tables.settle(task.inputs.bundle.path)  # a kill may have left an earlier bundle's files there
    kept = {name: keep(workspace, name, table) for name, table in task.inputs if table}
    last_event = as_datetime(task.inputs.continuity.read_counts()[count_rows.LAST_EVENT])
    if task.params.fit:
        fit = _new_fit(task.params.fit, task.inputs.profile, last_event)
    else:
        fit = workspace.require_release().fit
    if before and all(before.tables.get(name) == kept.get(name) for name in ("model", "items")):
        fit = fit.model_copy(update={"fitted_at": before.fit.fitted_at})
    command: Command = "recommend" if task.params.fit else "refresh"
    plan = workspace.plan(command)
    release = Release(
        id=task.fingerprint,
        command=command,
        fit=fit,
        last_event=last_event,
        tables=kept,
        now=task.params.now,
        settings=plan.settings.model_copy(update={"resources": Resources()}) if plan else None,
        published_at=datetime.now(UTC),
    )
    publish(workspace, release)


def _new_fit(fit: FitSettings, profile: CountsTable, last_event: datetime) -> ServingModel:
    settings = Settings(**fit.settings)
    (name,) = settings.runs
    has_purchases = profile_rows.TARGET_TYPES in profile.read_counts()
    return ServingModel(
        run=name,
        settings=settings,
        embed=fit.encoder,
        targets=settings.events.targets or (PURCHASES if has_purchases else None),
        fitted_at=datetime.now(UTC),
        last_event=last_event,
    )


def _require_coverage(before: Snapshot, after: Snapshot, least: float) -> None:
    """A catalog that is nearly all withdrawn still gives each user an item, so slots count too."""
    (old,), (new,) = (tables.read(summary).to_pylist() for summary in (before, after))
    expected = old["slots"] * min(1, new["k"] / old["k"])
    if new["users"] < least * old["users"] or new["slots"] < least * expected:
        raise InputError(
            f"The new lists would give {new['users']:,} users {new['slots']:,} items, where the "
            f"old ones give {old['users']:,} users {old['slots']:,}, so the old ones are kept: "
            "check the files, or lower serving.min_coverage."
        )
