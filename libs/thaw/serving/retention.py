"""Delete what a served folder no longer needs, so that its size does not grow with its age."""

import re
import time
from contextlib import suppress

from thaw.runtime.plan import Plan
from thaw.runtime.workspace import Workspace
from thaw.serving.manifest import MANIFESTS, PUBLIC, RELEASED, Release
from thaw_core.errors import InputError, StageError
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath

LOG_BYTES = 2**22
LOG_DAYS = 30
_TASK_SCRATCH = re.compile(r"[a-z]+-[0-9a-f]{24}")


def clean(workspace: Workspace, plan: Plan, previous: Release | None) -> None:
    """Delete old releases, files and logs. `previous` stays, since a reader may be loading it."""
    _drop_releases(workspace, previous)
    for name in plan.writers:
        table = tables.find_table(path := workspace.table(name))
        if table and name in PUBLIC:  # others read these, so Delta's own retention holds
            table.vacuum(dry_run=False, full=True)
        elif table:
            _drop_other_files(StoredPath(path), tables.files_of(table))
    _drop_abandoned_scratch(workspace)
    _trim_logs(workspace.logs)


def _drop_releases(workspace: Workspace, previous: Release | None) -> None:
    releases = list(filter(None, [previous, *map(workspace.release_behind, PUBLIC)]))
    held = [release.tables for release in releases]
    if (current := workspace.release) and (plan := workspace.plan(current.command)) and plan.basis:
        held.append(plan.basis.earlier)  # that command may be repeated
    manifests = {workspace.manifest(release.number).name for release in releases}
    for file in (workspace.path / MANIFESTS).entries():
        if file.base_name not in manifests:
            (workspace.path / MANIFESTS / file.base_name).remove()
    needed = {name for named in held for name, _ in named.values()}
    for folder in StoredPath(workspace.table(RELEASED)).entries():
        if (name := RELEASED + folder.base_name) not in needed:
            # The log goes first, so that what a kill leaves is no table.
            (StoredPath(workspace.table(name)) / "_delta_log").remove_folder()
            StoredPath(workspace.table(name)).remove_folder()


def _drop_other_files(table: StoredPath, current: list[str]) -> None:
    """Delete a working table's old files. Delta's vacuum would leave Hadoop's .crc files."""
    kept = {*current, *(f".{name}.crc" for name in current)}
    for file in table.entries():
        if file.base_name.endswith((".parquet", ".crc", ".draft")) and file.base_name not in kept:
            (table / file.base_name).remove()


def _drop_abandoned_scratch(workspace: Workspace) -> None:
    """Delete the unfinished work of tasks that no stored plan can resume."""
    found = {file.base_name for file in workspace.scratch.entries()}
    abandoned = set(filter(_TASK_SCRATCH.fullmatch, found))
    for plan in workspace.stored_plans().values() if abandoned else ():
        for step in plan.steps:
            with suppress(InputError, StageError):  # its inputs are not there
                abandoned.discard(workspace.scratch_of(step, workspace.input_heads(step)).name)
    for name in abandoned:
        (workspace.scratch / name).remove_folder()


def _trim_logs(logs: StoredPath) -> None:
    for file in logs.entries():
        log = logs / file.base_name
        if file.is_file and time.time() - file.mtime_ns / 10**9 > LOG_DAYS * 86400:
            log.remove()
        elif file.is_file and file.size > LOG_BYTES:
            with log.system.open_input_file(log.key) as text:
                end = text.read_at(LOG_BYTES // 2, file.size - LOG_BYTES // 2)
            log.write(end)
