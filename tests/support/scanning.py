"""Leave a user's id all over a folder, and search every file for it with no help from thaw."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import thaw
from thaw.runtime.workspace import Workspace
from thaw.serving import release

GONE = "zz-gone"


def files_naming(folder, *ids):
    """The files whose name or content has an id. Parquet is decoded, and so is NumPy's UTF-32."""
    needles = [name.encode(encoding) for name in ids for encoding in ("utf-8", "utf-32-le")]
    found = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name, content = str(path.relative_to(folder)), path.read_bytes()
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            content += str(pq.read_table(pa.BufferReader(content)).to_pydict()).encode()
        if any(needle in content or needle in name.encode() for needle in needles):
            found.append(name)
    return found


def add_row(path, mode="append", **row):
    schema = pa.schema(DeltaTable(path).schema().to_arrow())
    write_deltalake(path, pa.Table.from_pylist([row], schema), mode=mode)


def leave_traces(out):
    """Put the user wherever an earlier command could have left them."""
    workspace, root = Workspace.open(out), out / "tables"
    add_row(root / "recommendations", "overwrite", user_id=GONE, rank=1)
    release.publish(workspace, workspace.release.model_copy(update={"id": "later"}))
    commit = max((root / "recommendations/_delta_log").glob("*.json"))
    stats = json.dumps(json.dumps({"minValues": {"user_id": GONE}}))  # as Spark writes them
    commit.write_text(commit.read_text().replace('{"remove":{', f'{{"remove":{{"stats":{stats},'))
    release.publish(workspace, workspace.release.model_copy(update={"id": "latest"}))
    write_deltalake(root / "sweep/seed/1/queries", pa.table({"user_id": [GONE]}))
    write_deltalake(root / "serving/old/rejected", pa.table({"row": [f"{GONE},a,soon"]}))
    for name in (GONE, "other"):  # the first is then only in the log's statistics
        write_deltalake(root / "old/moments", pa.table({"user_id": [name]}), mode="overwrite")
    DeltaTable(root / "old/moments").vacuum(0, dry_run=False, enforce_retention_duration=False)
    write_deltalake(root / "runs/neumf-id/model", pa.table({"run": ["neumf-id"]}))
    plan = json.loads((out / "plan.json").read_text())
    plan["settings"]["ingest"]["real_ids"] = [GONE, "NULL"]
    (out / "plan.json").write_text(json.dumps(plan))
    loose = ["logs/spark.log", "scratch/a/b", "given/interactions-1.parquet", ".1.draft"]
    loose += [f"tables/runs/neumf-id/model/_{'0' * 24}/vocabulary.json"]
    loose += ["tables/rankings/part-killed.parquet", "tables/released/hidden-1/part-1.parquet"]
    for name in loose:
        (workspace.path / name).write(GONE)
    with pytest.raises(thaw.InputError, match=GONE):
        thaw.refresh(out.parent / f"{GONE}.csv", out=out)
