"""Release: make the pending lists, and all that the next refresh builds on, the published ones.

A release has tables of its own under `released/`, which nothing overwrites, so it depends on no
old Delta version. It takes effect with the commit to `recommendations`: that commit carries
the number that names its manifest.
"""

from datetime import UTC, datetime

import pyarrow.compute as pc

from thaw.plan import TableRef
from thaw.profiles import moment
from thaw.serving.manifest import LAST_MANIFEST, PUBLIC, RELEASED, Fit, Release
from thaw.workspace import Workspace
from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.hashing import digest
from thaw_core.settings import PURCHASES, Settings
from thaw_core.storage import StoredPath
from thaw_core.tasks import Snapshot, Task, stamp


def run(task: Task, workspace: Workspace) -> None:
    before = workspace.release
    if before:
        old = workspace.snapshot(before.tables["published"])
        _require_coverage(old, task.inputs["published"], task.params["min_coverage"])
    kept = {name: keep(workspace, name, table) for name, table in task.inputs.items()}
    last_event = moment(tables.read_counts(task.inputs["continuity"])["last event"])
    is_refresh = task.params["command"] == "refresh"
    fit = Fit(**task.params["fit"]) if is_refresh else _new_fit(task, last_event)
    if before and all(before.tables.get(name) == kept.get(name) for name in ("model", "items")):
        fit = fit.model_copy(update={"fitted_at": before.fit.fitted_at})
    release = Release(
        id=task.fingerprint,
        command=task.params["command"],
        fit=fit,
        last_event=last_event,
        tables=kept,
    )
    publish(workspace, release)


def keep(workspace: Workspace, name: str, snapshot: Snapshot) -> TableRef:
    """Copy a snapshot into a released table, unless an earlier release has done so."""
    if snapshot.path.startswith(workspace.table(RELEASED) + "/"):
        return RELEASED + StoredPath(snapshot.path).name, None
    head = tables.head(snapshot.path)
    assert head
    key = digest([head.table_id, min(head.version, snapshot.version)])
    path = workspace.table(table := f"{RELEASED}{name}-{key}")
    if not tables.head(path):
        StoredPath(path).remove_folder()  # what a killed command had begun
        tables.Copy.prepare(snapshot, path).commit(stamp("release", key))
    return table, None


def publish(workspace: Workspace, release: Release) -> None:
    """Commit a release to each public table that does not show it yet."""
    manifest = release.model_dump_json(indent=1)
    workspace.manifest(release.number).write(manifest)
    paths = [workspace.table(name) for name in PUBLIC]
    # All files are in place first, so that the commits follow each other at once.
    copies = [
        tables.Copy.prepare(workspace.snapshot(release.tables[name]), path)
        for name, path, head in zip(PUBLIC, paths, tables.heads(paths), strict=True)
        if not head
        or (head.fingerprint, tables.release_number(path)) != (release.id, release.number)
    ]
    workspace.require_lock()
    for copy in copies:
        copy.commit(stamp("release", release.id), release.number)
    for path in paths:
        tables.settle(path)
    (workspace.path / LAST_MANIFEST).write(manifest)


def finish_interrupted(workspace: Workspace) -> None:
    """Commit the other public tables of a release whose command died after the first."""
    release = workspace.release
    if release and release != workspace.last_whole_release:
        publish(workspace, release)


def _new_fit(task: Task, last_event: datetime) -> Fit:
    settings, curve = Settings(**task.params["settings"]), task.params.get("curve")
    (name,) = settings.runs
    if curve is None:
        curve = tables.read(task.inputs["curves"], where=pc.field("run") == name).to_pylist()
    has_purchases = "target types" in tables.read_counts(task.inputs["profile"])
    return Fit(
        run=name,
        settings=settings,
        embed=task.params["encoder"],
        targets=settings.events.targets or (PURCHASES if has_purchases else None),
        curve=curve,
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
