"""Bring a folder of an earlier format up to today's. Reading one needs none of this."""

from thaw.runtime.workspace import Workspace
from thaw.serving import release
from thaw_core.data.hashing import digest
from thaw_core.format import FORMAT
from thaw_core.io import tables


def migrate(workspace: Workspace) -> None:
    """Call it with the lock held. It can be killed at any point, and run again."""
    if workspace.format == FORMAT:
        return
    old = workspace.last_whole_release
    if old and old.format == 1:  # whose tables are old versions of the working tables
        snapshots = {name: workspace.snapshot(table) for name, table in old.tables.items()}
        kept = {name: release.keep(workspace, name, each) for name, each in snapshots.items()}
        name = tables.fingerprint_at(snapshots["recommendations"]) or digest(kept)
        changes = {"format": FORMAT, "id": name, "tables": kept}
        release.publish(workspace, old.model_copy(update=changes))
    for plan in workspace.stored_plans().values():
        for table in plan.writers:
            tables.settle(workspace.table(table))
    workspace.mark()
