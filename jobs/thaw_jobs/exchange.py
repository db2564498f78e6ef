"""Reads, shuffles and writes tables as whole Arrow tables in RDDs.

The JVM moves only their bytes. It plans no query and converts no row, which suits the stages whose
logic is on arrays.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from numpy.typing import NDArray
from pyspark import RDD, StorageLevel
from pyspark.sql import SparkSession

from thaw_core.io.storage import StoredPath
from thaw_core.stages import parts
from thaw_core.stages.tables import Table
from thaw_jobs.session import partitions

T = TypeVar("T")
Named = tuple[str, pa.Table]
Addressed = tuple[int, Named]
"""Rows on their way to a partition."""
FAN_IN = 4
"""About how many partial results meet in one place when they are added up."""


def partitions_for(spark: SparkSession, rows: int, rows_each: int) -> int:
    """The number of shuffle partitions, raised so that each has at most about `rows_each`."""
    cores = spark.sparkContext.defaultParallelism
    needed = rows // rows_each + 1
    return partitions(spark) if needed <= partitions(spark) else math.ceil(needed / cores) * cores


def scan(
    spark: SparkSession, tables: Mapping[str, Table], columns: Sequence[str], count: int
) -> RDD[Named]:
    """Read those of these columns that each table has, in at most `count` partitions."""
    datasets = {name: table.dataset() for name, table in tables.items()}
    schemas = {name: dataset.schema for name, dataset in datasets.items()}
    files = [(name, file) for name, dataset in datasets.items() for file in dataset.files]

    def read(given: Iterable[tuple[str, str]]) -> Iterator[Named]:
        mine = list(given)
        for name, schema in schemas.items():
            folder = StoredPath(tables[name].path)
            if keys := [f"{folder.key}/{file}" for owner, file in mine if owner == name]:
                rows = ds.dataset(keys, schema, filesystem=folder.system)
                wanted = [column for column in columns if column in schema.names]
                yield from ((name, some) for some in parts.in_pieces(rows, wanted))

    count = max(1, min(count, len(files)))
    dealt = [files[first::count] for first in range(count)]
    return spark.sparkContext.parallelize(dealt, count).flatMap(read)


def scatter(name: str, rows: pa.Table, partition: NDArray) -> Iterator[Addressed]:
    """Address each row to its partition."""
    order = np.argsort(partition.astype(np.min_scalar_type(partition.max(initial=0))), stable=True)
    for number, members in enumerate(np.split(order, np.bincount(partition).cumsum())):
        if len(members):
            yield number, (name, rows.take(members))


def shuffle(sent: RDD[Addressed], count: int) -> RDD[tuple[int, dict[str, pa.Table]]]:
    """Give each partition its number and its rows, by name. A name with no rows is left out."""

    def gather(number: int, arrived: Iterable[Addressed]) -> Iterator[tuple[int, dict]]:
        pieces = defaultdict(list)
        for _, (name, rows) in arrived:
            pieces[name].append(rows)
        yield number, {name: pa.concat_tables(pieces.pop(name)) for name in list(pieces)}

    return sent.partitionBy(count, int).mapPartitionsWithIndex(gather)


def regroup(
    rows: RDD[pa.Table], count: int, partition: Callable[[pa.Table], NDArray]
) -> RDD[pa.Table]:
    """Shuffle the rows of one table. Each partition that gets some holds them as one."""
    sent = rows.flatMap(lambda some: scatter("", some, partition(some)))
    return shuffle(sent, count).flatMap(lambda arrived: arrived[1].values())


def kept(values: RDD[T]) -> RDD[T]:
    """Compute these values once for all later passes. They are dropped when the task ends."""
    return values.persist(StorageLevel.DISK_ONLY)


def _add(one: Any, other: Any) -> Any:
    return tuple(map(_add, one, other)) if isinstance(one, tuple) else one + other


def total(values: RDD[T], add: Callable[[T, T], T] = _add) -> T:
    """Add up values, or tuples of them, in a tree, so that the driver receives only a few."""
    count = values.getNumPartitions()
    return values.treeReduce(add, depth=max(1, math.ceil(math.log(count, FAN_IN))))


def write(values: RDD[T], outputs: Mapping[Table, Callable[[T], Iterable[pa.Table]]]) -> None:
    """Replace some tables in one pass. Each one's function makes its rows from a value."""
    makers = list(outputs.items())

    def write_files(value: T) -> list[list[str]]:
        return [parts.write_files(table, make(value)) for table, make in makers]

    # Spark returns the result of one attempt at each task, so no other's files are committed.
    written = values.map(write_files).collect()
    for number, table in enumerate(outputs):
        names = [name for of_value in written for name in of_value[number]]
        parts.commit(table, names, table.SCHEMA.names)
