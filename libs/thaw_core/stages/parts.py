"""Output tables whose files many workers write, and that one process commits."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from thaw_core.data.schemas import STRINGS
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.stages.tables import Table

PIECE_BYTES = 2**25
"""Rows are read and written in pieces that take about this much memory."""
GROUP_ROWS = 2**16
"""In a Parquet row group, which is the least that a reader of a range of sorted rows reads."""


def in_pieces(
    dataset: ds.Dataset, columns: list[str] | None = None, where: pc.Expression | None = None
) -> Iterator[pa.Table]:
    """Read a dataset in order, with little of it in memory."""
    # Arrow's own scan of a dataset reads ahead however slowly its batches are taken.
    return _regrouped(
        batch
        for file in dataset.get_fragments(where)
        for group in file.split_by_row_group(where, dataset.schema)
        for batch in group.to_batches(dataset.schema, columns, where, use_threads=False)
    )


def _regrouped(batches: Iterable[pa.RecordBatch | pa.Table]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in filter(len, batches):
        held.append(pa.table(batch))
        if (size := size + batch.nbytes) >= PIECE_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def write_files(table: Table, batches: Iterable[pa.RecordBatch | pa.Table]) -> list[str]:
    """Write rows into a table's folder, cast to its types, and return the files' names.

    The files are no part of the table until `commit`. Those of a failed attempt never are, and
    VACUUM deletes them.
    """
    names = []
    for rows in _regrouped(batches):
        sink, declared = pa.BufferOutputStream(), _declared(table, rows.column_names)
        pq.write_table(rows.cast(declared), sink, GROUP_ROWS, use_dictionary=_repeating(declared))
        names.append(f"part-{uuid4()}.parquet")
        (StoredPath(table.path) / names[-1]).write(sink.getvalue())
    return names


def commit(table: Table, names: list[str], columns: list[str]) -> None:
    """Replace a table's rows with those of these files in its folder, in one Delta commit."""
    folder = StoredPath(table.path)
    files = [folder / name for name in names]
    tables.commit_files(folder, files, _declared(table, columns), "overwrite", table.stamp)


def _repeating(schema: pa.Schema) -> list[str]:
    """The Parquet columns that get a dictionary. Lists of numbers are faster without."""
    texts = [f"{field.name}.list.element" for field in schema if field.type == STRINGS]
    return schema.names + texts


def _declared(table: Table, columns: list[str]) -> pa.Schema:
    return pa.schema(map(table.SCHEMA.field, columns))


@dataclass(frozen=True)
class Parts:
    """The part files of one table. They survive a crash, so a rerun computes only the missing."""

    table: Table
    folder: StoredPath
    """Where the parts wait for the commit, within the task's scratch folder."""

    def _path(self, number: int) -> StoredPath:
        return self.folder / f"{number:08}.parquet"

    def missing(self, count: int) -> list[int]:
        """Return the numbers below `count` of the parts that have not been written."""
        done = {file.base_name for file in self.folder.entries()}
        return [number for number in range(count) if self._path(number).name not in done]

    def write(self, number: int, rows: pa.Table) -> None:
        """Write one part, cast to the table's schema."""
        schema = self.table.SCHEMA
        self._path(number).write_parquet(rows.select(schema.names).cast(schema))

    def commit(self, count: int) -> None:
        """Move all `count` parts into the table, and replace its rows in one Delta commit."""
        folder = StoredPath(self.table.path)
        files = [folder / f"part-{number:08}-{uuid4()}.parquet" for number in range(count)]
        with ThreadPoolExecutor(tables.REQUESTS_AT_ONCE) as pool:
            list(pool.map(StoredPath.move, map(self._path, range(count)), files))
        commit(self.table, [file.name for file in files], self.table.SCHEMA.names)
