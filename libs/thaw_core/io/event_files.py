"""The Parquet files of a table of events, and the times that their footers say they hold."""

from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from thaw_core.data.schemas import TIME
from thaw_core.data.times import DAY
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath


class RowGroup(NamedTuple):
    """Its times are in microseconds. Where the footer has none, they span all time."""

    rows: int
    first: int = -(2**63)
    last: int = 2**63 - 1


@dataclass(frozen=True)
class EventFile:
    path: StoredPath
    types: dict[str, pa.DataType]
    """By column. They differ from the table's if an old thaw or another program wrote the file."""
    row_groups: list[RowGroup]

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.row_groups)

    def rows_near(self, days: Sequence[int]) -> int:
        """Count the rows of the row groups that overlap one of the sorted `days` since 1970."""
        return sum(
            group.rows
            for group in self.row_groups
            if bisect_left(days, group.first // DAY) < bisect_left(days, group.last // DAY + 1)
        )


def list_files(snapshot: tables.Snapshot) -> list[EventFile]:
    """Read the footers of a table that has a `timestamp` column."""
    paths = [StoredPath(snapshot.path) / name for name in tables.file_names(snapshot)]
    with ThreadPoolExecutor(tables.REQUESTS_AT_ONCE) as pool:
        return list(pool.map(_read_footer, paths))


def _read_footer(path: StoredPath) -> EventFile:
    footer, groups = path.parquet_metadata(), []
    types = {field.name: field.type for field in footer.schema.to_arrow_schema()}
    for group in map(footer.row_group, range(footer.num_row_groups)):
        times = group.column(footer.schema.names.index("timestamp")).statistics
        if times and times.has_min_max and types["timestamp"] == TIME:
            groups.append(RowGroup(group.num_rows, times.min_raw, times.max_raw))
        elif group.num_rows:
            groups.append(RowGroup(group.num_rows))
    return EventFile(path, types, groups)
