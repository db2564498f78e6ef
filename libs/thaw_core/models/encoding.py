"""A recommender's vectors as the rows that Spark ranks with."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from thaw_core.data.arrays import to_lists
from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import QUERY_VECTORS, SCORER
from thaw_core.models.recommender import Recommender

ITEMS_PER_PART = 2**15


def item_parts(model: Recommender, count: int) -> Iterator[pa.Table]:
    """A catalog of `count` items in parts, so that ranking can read a block of it at a time."""
    for start in range(0, count, ITEMS_PER_PART):
        items = np.arange(start, min(start + ITEMS_PER_PART, count))
        yield pa.table(
            {"item": items, "vector": to_lists(model.item_block(items).astype(np.float32))}
        )


def query_rows(model: Recommender, moments: pa.Table) -> pa.Table:
    if not len(moments):
        return QUERY_VECTORS.empty_table()
    users = moments["user_id"].to_pylist()
    vectors = model.query_vectors(users, Ragged.from_arrow(moments["history"]))
    rows = moments.append_column("vector", to_lists(vectors.astype(np.float32)))
    return rows.append_column("is_fallback", pa.array(model.falls_back(users)))


def scorer_rows(model: Recommender) -> pa.Table:
    rows = [
        {"name": name, "shape": value.shape, "values": value.ravel()}
        for name, value in model.scorer_parameters().items()
    ]
    return pa.Table.from_pylist(rows, SCORER)
