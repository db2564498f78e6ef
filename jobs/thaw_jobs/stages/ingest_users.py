"""Ingest of a users file: one row for each user with their attributes, and each dropped row."""

from collections.abc import Iterable, Iterator
from functools import partial
from math import ceil

import pyarrow as pa
from pyspark.sql import SparkSession

from thaw_core.data import schemas
from thaw_core.io.readers import validation
from thaw_core.io.readers.rows import SCHEMAS, ReadRules
from thaw_core.stages import parts, progress
from thaw_core.stages.specs.preparing import IngestUsersTask
from thaw_jobs.ingest import rejecting
from thaw_jobs.ingest.loading import load_source

USERS_PER_PARTITION = 2**18


def run(spark: SparkSession, task: IngestUsersTask) -> None:
    source, settings, outputs = task.params.users, task.params.ingest, task.outputs
    loaded = load_source(spark, source, ReadRules(settings), task.in_scratch("users"))
    validation.require_usable(loaded.stats, source, settings)
    partitions = ceil(loaded.stats.rows / USERS_PER_PARTITION)
    rows = loaded.open(spark).repartition(partitions, "user_id")
    schema = "users array<string>, rejected_users array<string>, dropped long"
    written = rows.mapInArrow(partial(_write_partition, outputs), schema).collect()
    total, dropped = loaded.stats.rows, sum(part.dropped for part in written)
    note = f"; {dropped:,} dropped rows are in the table rejected_users" if dropped else ""
    progress.tell(task, f"{total - dropped:,} users in the users file{note}")
    for name, table in outputs:
        parts.commit(table, [file for part in written for file in part[name]], table.SCHEMA.names)


def _write_partition(
    outputs: IngestUsersTask.Outputs, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    schema = SCHEMAS["users"]
    rows = pa.Table.from_batches((batch.cast(schema) for batch in batches), schema)
    rows = rejecting.mark_duplicates(rows, ["user_id"])
    found = {
        "users": rows.filter(rows["reason"].is_null()).select(outputs.users.SCHEMA.names),
        "rejected_users": rejecting.rejected_rows("users", rows, ["user_id"]),
    }
    files = {
        name: pa.array([parts.write_files(table, found[name].to_batches())], schemas.STRINGS)
        for name, table in outputs
    }
    yield pa.record_batch(files | {"dropped": [len(found["rejected_users"])]})
