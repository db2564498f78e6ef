"""Delete all that may hold some users, once the current release does not.

Each step leaves a folder that works, and is found again by the next call if it was cut short.
"""

import re
import shutil

import pyarrow.compute as pc
import pyarrow.parquet as pq

from thaw.erasure.inventory import LOG, StoredTable, files_below
from thaw.erasure.user_ids import UserIds
from thaw.runtime import failures, frames
from thaw.runtime.machine import cache_folder
from thaw.runtime.plan import REPORT, Plan
from thaw.runtime.workspace import KEPT_VERSION, Workspace
from thaw.serving.manifest import LAST_MANIFEST, MANIFESTS, RELEASED, Release
from thaw_core.data.hashing import digest
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Settings

_LISTS = "recommendations"
_OF_SERVING = ("serving/", "refresh/", "forget/", RELEASED)
_EXAMPLES = re.compile(rb"<h2>Example users</h2>.*?(?=<h2[ >])", re.DOTALL)
"""The report shows three users' histories, without their ids."""


def purge(workspace: Workspace, inventory: dict[str, StoredTable], users: UserIds) -> None:
    release = workspace.release
    doomed = _doomed(inventory, release)
    for plan in workspace.stored_plans().values():
        _retire(workspace, plan, {table.name for table in doomed}, users)
    if release:
        _keep_only(workspace, release, users)
        if _LISTS in inventory:
            _drop_history(StoredPath(workspace.table(_LISTS)), inventory[_LISTS].files)
    for table in doomed:
        _delete(StoredPath(workspace.table(table.name)), table.files)
    _drop_loose_files(workspace)
    failures.redact(workspace, users.are_in)


def _doomed(inventory: dict[str, StoredTable], release: Release | None) -> list[StoredTable]:
    """The tables to delete. Derived ones come first, since only the others give them away."""
    served = {_LISTS, *(name for name, _ in release.tables.values())} if release else set()
    others = [table for table in inventory.values() if table.name not in served]
    doomed = [table for table in others if table.is_holding or table.has_leftovers]
    is_in_backtest = any(not table.name.startswith(_OF_SERVING) for table in doomed)
    derived = [
        t for t in others if t.is_derived and (is_in_backtest or t.name.startswith(_OF_SERVING))
    ]
    old = [table for table in others if table.name.startswith((RELEASED, "forget/"))]
    return list({table.name: table for table in [*derived, *old, *doomed]}.values())


def _retire(workspace: Workspace, plan: Plan, doomed: set[str], users: UserIds) -> None:
    """Cut a plan that loses tables down to its other results, which can then still be exported.

    A serving plan always loses something, since it builds on a release that is deleted.
    """
    settings = _without(plan.settings, users)
    if not plan.basis and doomed.isdisjoint(plan.writers) and settings == plan.settings:
        return
    steps = []
    for step, state in zip(plan.steps, workspace.states(plan.steps), strict=True):
        outputs = {name: table for name, table in step.outputs.items() if table not in doomed}
        if outputs and state == "done":
            cleared: dict[str, object] = {"params": {}, "inputs": {}, "groups": {}, "released": {}}
            changes = cleared | {"version": KEPT_VERSION, "outputs": outputs}
            steps.append(step.model_copy(update=changes))
    if plan.command == "backtest" and (page := (workspace.path / REPORT).read()):
        (workspace.path / REPORT).write(_EXAMPLES.sub(b"", page))
    workspace.adopt(Plan(command=plan.command, settings=settings, sources={}, steps=steps))


def _without(settings: Settings, users: UserIds) -> Settings:
    """The settings without the users in those that list ids."""
    ingest = settings.ingest
    lists = {"guest_ids": ingest.guest_ids, "real_ids": ingest.real_ids}
    kept = {name: tuple(n for n in ids if n not in users.spellings) for name, ids in lists.items()}
    return settings.model_copy(update={"ingest": ingest.model_copy(update=kept)})


def _keep_only(workspace: Workspace, release: Release, users: UserIds) -> None:
    """Delete the manifests of earlier releases, and take the users out of this one's settings."""
    release.fit.settings = _without(release.fit.settings, users)
    release.settings = release.settings and _without(release.settings, users)
    own = workspace.manifest(release.number)
    for file in (own, workspace.path / LAST_MANIFEST):
        file.write(release.model_dump_json(indent=1))
    for entry in (workspace.path / MANIFESTS).entries():
        if entry.base_name != own.name:
            (workspace.path / MANIFESTS / entry.base_name).remove()


def _drop_history(table: StoredPath, files: list[str]) -> None:
    """Delete a table's old versions while it is being read: their files and their statistics."""
    if (snapshot := tables.latest(table.text)) is None:
        _delete(table, files)
        return
    tables.settle(table.text)
    tables.open_table(table.text).create_checkpoint()
    kept, version = set(tables.file_names(snapshot)), f"{LOG}/{snapshot.version:020}."
    kept |= {f"{LOG}/_last_checkpoint", "_thaw_last_write.json"}
    _drop_tombstones(table / f"{version}checkpoint.parquet", table / LOG / "_last_checkpoint")
    for name in sorted(set(files) - kept):
        if not name.startswith(version):
            (table / name).remove()


def _drop_tombstones(checkpoint: StoredPath, hint: StoredPath) -> None:
    """Spark's record of a removed file repeats its statistics, and so its first and last id."""
    actions = pq.read_table(checkpoint.key, filesystem=checkpoint.system)
    if pc.count(pc.struct_field(actions["remove"], "stats")).as_py():
        hint.remove()  # it has the checkpoint's size, and readers do without it
        checkpoint.write_parquet(actions.filter(actions["remove"].is_null()))


def _delete(table: StoredPath, files: list[str]) -> None:
    """The log goes first, from its end, so that a kill leaves an old version or no table."""
    for name in sorted((name for name in files if name.startswith(LOG)), reverse=True):
        (table / name).remove()
    for name in files:
        (table / name).remove()
    for folder in {name.partition("/")[0] for name in files if "/" in name}:
        (table / folder).remove_folder()
    if not table.entries():  # else other tables lie within it
        table.remove_folder()


def _drop_loose_files(workspace: Workspace) -> None:
    """Delete the logs, the scratch, the users' rows that were given from Python, and drafts."""
    for folder in (workspace.scratch, workspace.logs):
        folder.remove_folder()
        for name in files_below(folder):  # that passes over errors, and this raises them
            (folder / name).remove()
    # Where the logs of a folder on S3 are written first.
    shutil.rmtree(cache_folder() / "logs" / digest(workspace.logs.text), ignore_errors=True)
    for entry in (workspace.path / frames.FOLDER).entries():
        if not entry.base_name.startswith("items-"):
            (workspace.path / frames.FOLDER / entry.base_name).remove()
    for entry in workspace.path.entries():
        if entry.base_name.endswith(".draft"):
            (workspace.path / entry.base_name).remove()
