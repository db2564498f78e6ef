"""What both evaluations do with `rankings` tables: gather their lists, and score them.

The figures are computed from the very files that are exported.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from thaw_core.data.arrays import positions_in
from thaw_core.data.schemas import RANKINGS
from thaw_core.evaluation.bootstrap import USER_BUCKETS
from thaw_core.evaluation.sums import RunSums, sums_by_run
from thaw_core.io.storage import StoredPath
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings import LIST_LENGTH
from thaw_core.stages import parts
from thaw_core.stages.tables import CatalogTable, RankingsTable, Table
from thaw_jobs import delta
from thaw_jobs.mapping import (
    FILES_PER_TASK,
    TableFile,
    files_of,
    map_jobs,
    map_partitions,
    map_to_rows,
    task_count,
)
from thaw_jobs.timeline import keyed

FEWEST_LISTS, MOST_LISTS = 5000, 200_000
"""For one task, which holds its users' lists in memory."""
_LIST_COLUMNS = ["run", "user_id", "timestamp", "is_fallback"]
_PACKED = "run string, user_id string, timestamp timestamp, is_fallback boolean, items binary"


@dataclass(frozen=True)
class CatalogReader:
    """A catalog's columns in item order, which each task reads for itself."""

    table: CatalogTable

    @cached_property
    def ids(self) -> pa.Array:
        return self._column("item_id").cast(pa.string()).combine_chunks()

    @cached_property
    def is_cold(self) -> NDArray[np.bool_]:
        return self._column("is_cold").to_numpy()

    def count_cold(self) -> int:
        return self.table.dataset().count_rows(pc.field("is_cold"))

    def _column(self, name: str) -> pa.ChunkedArray:
        return self.table.read(["item", name]).sort_by("item")[name]


def copy_lists(
    spark: SparkSession, source: RankingsTable, target: RankingsTable, runs: Collection[str]
) -> tuple[list[str], set[str]]:
    """Put these runs' lists in the target's folder. Return the files, and the runs that had any."""

    def copy(file: TableFile) -> tuple[list[str], set[str]]:
        found = {run for batch in file.batches(["run"]) for run in batch[0].unique().to_pylist()}
        if not (kept := found & set(runs)):
            return [], kept
        if kept == found:
            file.path.copy(copied := StoredPath(target.path) / f"part-{uuid4()}.parquet")
            return [copied.name], kept
        is_kept = pc.field("run").isin(kept)
        batches = (batch.filter(is_kept) for batch in file.batches(RANKINGS.names))
        return parts.write_files(target, batches), kept

    copies = map_jobs(spark, copy, files_of(source) if runs else [], FILES_PER_TASK)
    return [name for names, _ in copies for name in names], set().union(*(r for _, r in copies))


def score_lists(
    spark: SparkSession, rankings: RankingsTable, queries: Table, catalog: CatalogReader, seed: int
) -> dict[str, RunSums]:
    """Each run's sums. One shuffle brings a bucket of users' lists and queries together."""
    lists = map_to_rows(spark, partial(_pack, catalog), files_of(rankings), _PACKED, FILES_PER_TASK)
    wanted = ("user_id", "timestamp", "item", "sales", "week")
    columns = [name for name in wanted if name in queries.SCHEMA.names]
    bucket = F.pmod(keyed(seed, "bootstrap", "user_id"), F.lit(USER_BUCKETS))
    count = task_count(spark, rankings.dataset().count_rows(), MOST_LISTS, FEWEST_LISTS)
    rows = (
        lists.unionByName(delta.read(spark, queries).select(columns), allowMissingColumns=True)
        .withColumn("bucket", bucket)
        .repartition(count, "bucket")
    )
    totals: dict[str, RunSums] = {}
    for found in map_partitions(rows, partial(_sum, catalog, [*columns, "bucket"])):
        for run, sums in found:
            totals[run] = totals[run] + sums if run in totals else sums
    return totals


def _pack(catalog: CatalogReader, file: TableFile) -> Iterator[pa.RecordBatch]:
    """Turn each list into the bytes of its items' numbers, which the JVM moves in one piece."""
    for batch in file.batches([*_LIST_COLUMNS, "items"]):
        lengths = batch["items"].value_lengths().to_numpy()
        items = np.full((len(batch), LIST_LENGTH), NO_ITEM, np.int32)
        is_listed = np.arange(LIST_LENGTH) < lengths[:, None]
        items[is_listed] = positions_in(batch["items"].flatten(), catalog.ids)
        row = pa.binary(items.itemsize * LIST_LENGTH)
        packed = pa.Array.from_buffers(row, len(items), [None, pa.py_buffer(items)])
        yield batch.select(_LIST_COLUMNS).append_column("items", packed.cast(pa.binary()))


def _sum(
    catalog: CatalogReader, query_columns: list[str], rows: pa.Table
) -> list[tuple[str, RunSums]]:
    is_list = pc.field("run").is_valid()
    lists, queries = rows.filter(is_list), rows.filter(~is_list).select(query_columns)
    items = np.frombuffer(b"".join(lists["items"].to_pylist()), np.int32).reshape(-1, LIST_LENGTH)
    return list(sums_by_run(lists.select(_LIST_COLUMNS), items, queries, catalog.is_cold))
