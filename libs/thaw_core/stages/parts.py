"""An output table that many workers write as numbered files, and that one process commits."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from uuid import uuid4

import pyarrow as pa

from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.stages.tables import Table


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
        tables.commit_files(folder, files, self.table.SCHEMA, "overwrite", self.table.stamp)
