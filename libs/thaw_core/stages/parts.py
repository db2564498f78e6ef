"""Output tables whose files many workers write, and that one process commits."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from uuid import uuid4

import pyarrow as pa

from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.stages.tables import Table

FILE_BYTES = 2**25
"""A file is closed once its rows take this much memory."""


def write_files(table: Table, batches: Iterable[pa.RecordBatch]) -> list[str]:
    """Write rows into a table's folder, cast to its types, and return the files' names.

    The files are no part of the table until `commit`. Those of a failed attempt never are, and
    VACUUM deletes them.
    """
    names: list[str] = []
    held: list[pa.RecordBatch] = []

    def flush() -> None:
        rows = pa.Table.from_batches(held)
        names.append(f"part-{uuid4()}.parquet")
        file = StoredPath(table.path) / names[-1]
        file.write_parquet(rows.cast(_declared(table, rows.column_names)))
        held.clear()

    size = 0
    for batch in filter(len, batches):
        held.append(batch)
        if (size := size + batch.nbytes) >= FILE_BYTES:
            size = 0
            flush()
    if held:
        flush()
    return names


def commit(table: Table, names: list[str], columns: list[str]) -> None:
    """Replace a table's rows with those of these files in its folder, in one Delta commit."""
    folder = StoredPath(table.path)
    files = [folder / name for name in names]
    tables.commit_files(folder, files, _declared(table, columns), "overwrite", table.stamp)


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
