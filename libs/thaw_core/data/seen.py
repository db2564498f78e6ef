"""Each request's seen items, accumulated from the `newly_seen` column as the rows stream by."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.ragged import Ragged

MOMENT_ORDER = ("user_id", "is_probe", "timestamp")


class SeenSoFar:
    """Accumulates seen items over rows in MOMENT_ORDER. A user's rows may span batches."""

    def __init__(self) -> None:
        self.owner: tuple[str, bool] | None = None
        self.items: NDArray = np.empty(0, np.int32)

    def at(self, moments: pa.Table | pa.RecordBatch) -> Iterator[NDArray]:
        added = Ragged.from_arrow(moments["newly_seen"])
        owners = zip(moments["user_id"].to_pylist(), moments["is_probe"].to_pylist(), strict=True)
        for row, owner in enumerate(owners):
            self.items = np.append(self.items, added[row]) if owner == self.owner else added[row]
            self.owner = owner
            yield self.items
