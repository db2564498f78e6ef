"""Stream a table to one worker through Ray Data, which reads ahead while the worker trains."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray.data
from ray.data.block import BlockMetadata

from thaw_core.io import tables
from thaw_core.io.tables import Snapshot

READ_AHEAD_BYTES = 2**26
_FILTER_NUMBER = "thaw_piece"


def stream(table: Snapshot, filters: list[pc.Expression]) -> Iterator[pa.Table]:
    """Yield the rows that match each filter, in order, and an empty table where none do.

    Ray's own `streaming_split` is not used, because it gives no worker a fixed share of the rows.
    """
    if len(filters) < 2:  # nothing could be read ahead, and an executor takes seconds to start
        yield from (tables.read(table, where=where) for where in filters)
        return
    # Reading reserves no core: after a node is lost, the workers may hold all that are left.
    rows = ray.data.read_datasource(
        _FilteredReads(table, filters), override_num_blocks=len(filters), num_cpus=0, concurrency=1
    )
    rows.context.enable_progress_bars = False
    options = rows.context.execution_options
    options.preserve_order = True
    options.resource_limits = options.resource_limits.copy(object_store_memory=READ_AHEAD_BYTES)
    batches = filter(len, rows.iter_batches(batch_size=None, batch_format="pyarrow"))
    empty, done = tables.dataset(table).schema.empty_table(), 0
    for number, blocks in groupby(batches, lambda batch: batch[_FILTER_NUMBER][0].as_py()):
        yield from [empty] * (number - done)
        yield pa.concat_tables(blocks).drop_columns(_FILTER_NUMBER)
        done = number + 1
    yield from [empty] * (len(filters) - done)


class _FilteredReads(ray.data.Datasource):
    """One read task for each filter. An added column says which filter a row matched."""

    def __init__(self, table: Snapshot, filters: list[pc.Expression]) -> None:
        super().__init__()
        self.table, self.filters = table, filters

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: object, **__: object) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [
            ray.data.ReadTask(partial(_read, self.table, number, where), unknown)
            for number, where in enumerate(self.filters)
        ]


def _read(table: Snapshot, number: int, where: pc.Expression) -> list[pa.Table]:
    rows = tables.read(table, where=where)
    return [rows.append_column(_FILTER_NUMBER, pa.array(np.full(len(rows), number, np.int32)))]
