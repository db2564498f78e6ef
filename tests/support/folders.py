"""What time, Delta's own tools and three kinds of reader do to an output folder."""

import os
import re
import time

import pandas as pd
from deltalake import DeltaTable

import thaw
from thaw.runtime.workspace import Workspace
from thaw_core.io import tables

DAY = 86400


def files_of(folder):
    """One path for each file, however many hard links it has."""
    return {path.stat().st_ino: path for path in folder.rglob("*") if path.is_file()}.values()


def age(folder, days):
    """Delta goes by its files' modification times, and by the times in its tombstones."""
    for path in files_of(folder):
        then = path.stat().st_mtime - days * DAY
        if path.match("tables/*/_delta_log/*.json"):
            text = re.sub(
                r'(?<="deletionTimestamp":)\d+',
                lambda found: str(int(found[0]) - days * DAY * 1000),
                path.read_text(),
            )
            path.write_text(text)
        os.utime(path, (then, then))


def maintain(folder):
    """What a careful user does to every Delta table: compact, vacuum and expire the log."""
    for log in list(folder.rglob("_delta_log")):
        table = DeltaTable(log.parent)
        table.optimize.compact()
        (log.parent / "orphan.parquet").touch()  # so that the vacuum has something to commit
        os.utime(log.parent / "orphan.parquet", (0, 0))
        table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
        DeltaTable(log.parent).create_checkpoint()
        for entry in list(log.glob("0*")):  # as Spark does when it writes a checkpoint
            if entry.stat().st_mtime < time.time() - 30 * DAY:
                entry.unlink()


def _sorted(rows):
    keys = [name for name in ("user_id", "rank") if name in rows]
    return rows.sort_values(keys, ignore_index=True)


def assert_readers_agree(folder):
    """A Delta reader, `export` and `thaw.load` give the same lists. Returns them."""
    lists, model = {}, thaw.load(folder)
    for name in ("recommendations", "fallback"):
        exported = pd.read_parquet(thaw.export(folder, name, folder.parent / "exported.parquet"))
        lists[name] = _sorted(tables.read(tables.latest(f"{folder}/tables/{name}")).to_pandas())
        pd.testing.assert_frame_equal(lists[name], _sorted(exported))
    assert [each.item_id for each in model.recommend([])] == list(lists["fallback"].item_id)
    published = lists["recommendations"].groupby("user_id").item_id.agg(list)
    for user, mine in released(folder, "interactions").groupby("user_id"):
        found = model.recommend(list(mine.item_id), times=list(mine.timestamp))
        assert [each.item_id for each in found] == published.get(user, [])
    return lists["recommendations"]


def released(folder, name):
    workspace = Workspace.open(folder)
    return tables.read(workspace.snapshot(workspace.release.tables[name])).to_pandas()
