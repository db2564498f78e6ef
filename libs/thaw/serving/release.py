"""Keep the tables of a release, and commit it to the public tables.

A release has tables of its own under `released/`, which nothing overwrites, so it depends on no
old Delta version. It takes effect with the commit to `recommendations`: that commit carries
the number that names its manifest.
"""

from thaw.runtime.plan import TableRef
from thaw.runtime.workspace import Workspace
from thaw.serving.manifest import LAST_MANIFEST, PUBLIC, RELEASED, Release
from thaw_core.data.hashing import digest
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import Snapshot, stamp


def keep(workspace: Workspace, name: str, snapshot: Snapshot) -> TableRef:
    """Copy a snapshot into a released table, unless an earlier release has done so."""
    if snapshot.path.startswith(workspace.table(RELEASED) + "/"):
        return RELEASED + StoredPath(snapshot.path).name, None
    head = tables.head(snapshot.path)
    assert head
    key = digest(
        [
            head.table_id,
            head.version if snapshot.version is None else min(head.version, snapshot.version),
        ]
    )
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
