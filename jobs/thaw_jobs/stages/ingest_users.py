"""Ingest of a users file: one row for each user with their attributes, and each dropped row."""

from functools import partial
from math import ceil

import pyarrow as pa
from pyspark.sql import SparkSession

from thaw_core.io.readers import validation
from thaw_core.io.readers.rows import SCHEMAS, ReadRules
from thaw_core.stages import parts, progress
from thaw_core.stages.specs.preparing import IngestUsersTask
from thaw_jobs.ingest import rejecting
from thaw_jobs.ingest.loading import load_source
from thaw_jobs.mapping import map_partitions

USERS_PER_PARTITION = 2**18


def run(spark: SparkSession, task: IngestUsersTask) -> None:
    source, settings, outputs = task.params.users, task.params.ingest, task.outputs
    loaded = load_source(spark, source, ReadRules(settings), task.in_scratch("users"))
    validation.require_usable(loaded.stats, source, settings)
    partitions = ceil(loaded.stats.rows / USERS_PER_PARTITION)
    rows = loaded.open(spark).repartition(partitions, "user_id")
    files, dropped = zip(*map_partitions(rows, partial(_write_partition, outputs)), strict=True)
    note = f", and {sum(dropped):,} rows in rejected_users" if any(dropped) else ""
    progress.tell(task, f"{loaded.stats.rows - sum(dropped):,} users{note}")
    for name, table in outputs:
        parts.commit(table, [file for part in files for file in part[name]], table.SCHEMA.names)


def _write_partition(
    outputs: IngestUsersTask.Outputs, rows: pa.Table
) -> tuple[dict[str, list[str]], int]:
    """Return the names of each table's new files, and the number of dropped rows."""
    rows = rejecting.mark_duplicates(rows.cast(SCHEMAS["users"]), ["user_id"])
    found = {
        "users": rows.filter(rows["reason"].is_null()).select(outputs.users.SCHEMA.names),
        "rejected_users": rejecting.rejected_rows("users", rows, ["user_id"]),
    }
    files = {name: parts.write_files(table, found[name].to_batches()) for name, table in outputs}
    return files, len(found["rejected_users"])
