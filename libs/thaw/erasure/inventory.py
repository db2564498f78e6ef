"""Which tables of an output folder hold something of some users, or may.

It goes by the files that are there, and so also sees what no plan names any longer: the tables of
earlier sweeps and releases, and what a killed command had begun.
"""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pyarrow.compute as pc
from pyarrow import fs

from thaw.erasure.user_ids import UserIds
from thaw.runtime.workspace import ANSWERS, Workspace
from thaw.serving.manifest import RELEASED
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.settings.runs import RUNS

LOG = "_delta_log"
_OWN_FILES = re.compile(
    r"tables|releases|given|logs|scratch|lock|leases|review\.sqlite.*|(report|agreement)\.html"
    r"|(thaw|plan(-[a-z]+)?|release|timings|failures|running)\.json"
)


@dataclass
class StoredTable:
    """A table's folder, and what was found in it."""

    name: str
    files: list[str]
    """Relative to the folder, with those of its log and its models."""
    found: set[str] = field(default_factory=set)
    """The ids in its `user_id` column."""
    is_holding: bool = False
    """Whether its rows have any of the ids."""
    has_leftovers: bool = False
    """Whether it has old versions or stray files, in which any user may be."""
    is_derived: bool = False
    """Whether it is made of users' data in a form that cannot be searched for an id."""


def take_inventory(workspace: Workspace, users: UserIds) -> dict[str, StoredTable]:
    """Search the current rows of every table. Only the column of ids is read, as a stream."""
    files = defaultdict(list)
    for path in files_below(StoredPath(workspace.table(""))):
        *folders, base = path.split("/")
        # Tables nest. The folders that are a table's own start with an underscore or a dot.
        end = next((n for n, name in enumerate(folders) if name[0] in "_."), len(folders))
        files["/".join(folders[:end])].append("/".join([*folders[end:], base]))
    # The LLM's answers are stored under a hash of titles, and some may not be committed yet.
    found = [StoredTable(name, files[name]) for name in sorted(files.keys() - {"", ANSWERS})]
    with ThreadPoolExecutor(tables.REQUESTS_AT_ONCE) as pool:
        list(pool.map(lambda table: _inspect(workspace, table, users), found))
    return {table.name: table for table in found}


def files_below(folder: StoredPath) -> list[str]:
    """The paths of all files in a folder and its folders, relative to it."""
    listed = folder.system.get_file_info(fs.FileSelector(folder.key, True, recursive=True))
    return [
        str(PurePosixPath(each.path).relative_to(folder.key)) for each in listed if each.is_file
    ]


def other_files(workspace: Workspace) -> tuple[str, ...]:
    """The files and folders at the top of the folder that no command manages."""
    names = sorted(entry.base_name for entry in workspace.path.entries())
    return tuple(name for name in names if not _OWN_FILES.fullmatch(name))


def _inspect(workspace: Workspace, table: StoredTable, users: UserIds) -> None:
    snapshot = tables.latest(workspace.table(table.name))
    if snapshot is None:
        table.has_leftovers = True
        return
    rows, current = tables.dataset(snapshot), set(tables.file_names(snapshot))
    *folders, kind = table.name.split("/")
    kind = kind.rpartition("-")[0] if table.name.startswith(RELEASED) else kind
    if "user_id" not in rows.schema.names and kind != "rejected":
        run = RUNS.get("".join(folders[-1:]))
        knows_users = kind == "model" and run is not None and not run.is_servable
        table.is_derived = knows_users or kind in ("bundle", "calibration")
        return
    stored = {name for name in table.files if not name.startswith(LOG)}
    stored = {name for name in stored if not name.endswith((".json", ".crc"))}
    table.has_leftovers = bool(snapshot.version) or stored != current
    if not current <= stored:  # a killed `forget` was deleting it
        return
    if kind == "rejected":
        batches = rows.to_batches(columns=[n for n in ("row", "place") if n in rows.schema.names])
        table.is_holding = any(users.are_in(texts) for each in batches for texts in each.columns)
        return
    for batch in rows.to_batches(columns=["user_id"], filter=pc.field("user_id").isin(users.array)):
        table.found.update(batch["user_id"].unique().to_pylist())
    table.is_holding = bool(table.found)
