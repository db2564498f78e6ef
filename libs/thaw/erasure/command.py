"""The command `forget`: publish a release without some users, then delete all else of theirs."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from uuid import uuid4

import pyarrow as pa

from thaw.config import Values, settings_from
from thaw.engines import spark
from thaw.erasure import Erasure
from thaw.erasure.inventory import StoredTable, other_files, take_inventory
from thaw.erasure.purging import purge
from thaw.erasure.user_ids import GivenUsers, UserIds
from thaw.pipelines.forgetting import forget_plan
from thaw.runtime import failures, inputs, session
from thaw.runtime.plan import BaseSnapshot
from thaw.runtime.workspace import Workspace
from thaw.serving import commands, inheriting
from thaw_core.errors import InputError, StageError
from thaw_core.io import profile_rows, tables
from thaw_core.settings import Settings


def forget(out: str | Path, given: GivenUsers, values: Values, quiet: bool) -> Erasure:
    workspace = Workspace.open(out)
    with session.lock_session(workspace, quiet) as work, failures.running(workspace, "forget"):
        settings = _settings(workspace, values)
        users = UserIds.read(given, settings.ingest)
        if isinstance(given, str | Path):
            _require_outside(workspace, given)
        inventory = take_inventory(workspace, users)
        found = set[str]().union(*(table.found for table in inventory.values()))
        if _is_served(workspace, inventory):
            _require_other_users(workspace, inventory)
            _publish_without(work, users, settings)
            inventory = take_inventory(workspace, users)
            if _is_served(workspace, inventory):
                raise StageError("The new release still holds the users, which is a bug in thaw.")
        workspace.require_lock()
        purge(workspace, inventory, users)
    return Erasure(*users.split(found), other_files(workspace))


def _settings(workspace: Workspace, values: Values) -> Settings:
    """Those of the published lists, so that the other users' lists stay as they are."""
    if release := workspace.release:
        (published,) = tables.read(workspace.snapshot(release.tables["published"])).to_pylist()
        fit = release.fit.model_copy(update={"settings": release.settings or release.fit.settings})
        own = {"serving.k": published["k"], "serving.now": release.now, "serving.min_coverage": 0}
        return inheriting.for_refresh(own | values, fit)
    plans = list(workspace.stored_plans().values())
    if plans and not any(name.startswith("ingest.") for name in values):
        return plans[0].settings
    return settings_from(values)


def _require_outside(workspace: Workspace, file: str | Path) -> None:
    if "://" not in str(file) and Path(file).resolve().is_relative_to(workspace.path.text):
        raise InputError(f"{file} would keep the ids in the folder: move it out of there.")


def _is_served(workspace: Workspace, inventory: dict[str, StoredTable]) -> bool:
    release = workspace.release
    names = ["recommendations", *(name for name, _ in release.tables.values())] if release else []
    return any(inventory[name].is_holding for name in names if name in inventory)


def _require_other_users(workspace: Workspace, inventory: dict[str, StoredTable]) -> None:
    released = workspace.require_release().tables
    everyone = tables.read_counts(workspace.snapshot(released["profile"]))[profile_rows.USERS]
    log = inventory.get(released["interactions"][0])
    if log and len(log.found) >= everyone:
        raise InputError(
            f"These are all {everyone:,} users of {workspace.path}, so nothing could be served: "
            "check --users, or delete the folder."
        )


def _publish_without(work: session.Session, users: UserIds, settings: Settings) -> None:
    workspace, release = work.workspace, work.workspace.require_release()
    spark.java_version()
    commands.require_same_encoder(release.fit)
    folder = workspace.scratch / f"forget-{uuid4().hex}"
    user_ids, no_events = folder / "users.parquet", folder / "no-events.csv"
    try:
        user_ids.write_parquet(pa.table({"user_id": users.array}))
        no_events.write("")
        sources = inputs.describe(no_events.text, None, settings, workspace.path.text, True)
        basis = BaseSnapshot(earlier=release.tables, now=settings.serving.now or datetime.now(UTC))
        work.run(work.planned(partial(forget_plan, settings, sources, user_ids.text, basis)))
    finally:
        folder.remove_folder()
