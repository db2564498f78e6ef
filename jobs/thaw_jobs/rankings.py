"""What both evaluations do with `rankings` tables: gather their lists, and score them.

The figures are computed from the very files that are exported.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from thaw_core.data.arrays import positions_in, to_lists, to_matrix
from thaw_core.data.keys import keyed
from thaw_core.data.schemas import LONG, RANKINGS, extend
from thaw_core.evaluation.bootstrap import USER_BUCKETS
from thaw_core.evaluation.sums import RunSums, sums_by_run
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings import LIST_LENGTH
from thaw_core.stages import parts
from thaw_core.stages.tables import CatalogTable, RankingsTable, Table
from thaw_jobs import exchange
from thaw_jobs.session import partitions

Sums = TypeVar("Sums", RunSums, NDArray)

LISTS_PER_PARTITION = 200_000
_COLUMNS = ("user_id", "timestamp", "run", "is_fallback", "items", "item", "sales", "week")
"""Of the lists and of the queries."""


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

    def copy(name: str) -> tuple[list[str], set[str]]:
        path = StoredPath(source.path) / name
        rows = ds.dataset([path.key], RANKINGS, filesystem=path.system)
        found = set(rows.to_table(["run"])["run"].unique().to_pylist())
        if not (kept := found & set(runs)):
            return [], kept
        if kept == found:
            path.copy(copied := StoredPath(target.path) / f"part-{uuid4()}.parquet")
            return [copied.name], kept
        pieces = parts.in_pieces(rows, where=pc.field("run").isin(kept))
        return parts.write_files(target, pieces), kept

    if not runs:
        return [], set()
    files = spark.sparkContext.parallelize(tables.file_names(source), partitions(spark))
    copies = files.map(copy).collect()
    return [name for names, _ in copies for name in names], set().union(*(r for _, r in copies))


def score_lists(
    spark: SparkSession, rankings: RankingsTable, queries: Table, catalog: CatalogReader, seed: int
) -> dict[str, RunSums]:
    """Each run's sums. One shuffle brings a bucket of users' lists and queries together."""
    count = exchange.partitions_for(spark, rankings.dataset().count_rows(), LISTS_PER_PARTITION)

    def address(named: exchange.Named) -> Iterator[exchange.Addressed]:
        name, rows = named
        buckets = keyed(seed, "bootstrap", rows["user_id"].combine_chunks()) % USER_BUCKETS
        if name == "queries":
            rows = rows.append_column("bucket", pa.array(buckets))
        else:
            numbers = to_lists(_numbered(rows["items"], catalog.ids))
            rows = rows.drop_columns("items").append_column("items", numbers)
        return exchange.scatter(name, rows, buckets % count)

    def score(rows: dict[str, pa.Table]) -> dict[str, RunSums]:
        if "lists" not in rows:
            return {}
        lists, items = rows["lists"].drop_columns("items"), to_matrix(rows["lists"]["items"])
        none = extend(queries.SCHEMA, bucket=LONG).empty_table()
        return dict(sums_by_run(lists, items, rows.get("queries", none), catalog.is_cold))

    read = exchange.scan(spark, {"lists": rankings, "queries": queries}, _COLUMNS, count)
    arrived = exchange.shuffle(read.flatMap(address), count).values()
    return exchange.total(arrived.map(score), add_by_run)


def add_by_run(one: dict[str, Sums], other: dict[str, Sums]) -> dict[str, Sums]:
    return one | other | {run: one[run] + other[run] for run in one.keys() & other.keys()}


def _numbered(lists: pa.ChunkedArray, ids: pa.Array) -> NDArray[np.int32]:
    """Lists of item ids as [lists, LIST_LENGTH] items."""
    items = np.full((len(lists), LIST_LENGTH), NO_ITEM, np.int32)
    is_listed = np.arange(LIST_LENGTH) < pc.list_value_length(lists).to_numpy()[:, None]
    items[is_listed] = positions_in(pc.list_flatten(lists), ids)
    return items
