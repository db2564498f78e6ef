"""A recommender's vectors as the rows that Spark ranks with."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from thaw_core.data.arrays import to_lists
from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import QUERY_VECTORS, SCORER
from thaw_core.models.recommender import Recommender

ITEMS_PER_PART = 2**15


def item_parts(model: Recommender) -> Iterator[pa.Table]:
    """In parts, so that ranking can read a block of the catalog at a time."""
    vectors = model.item_vectors()
    for start in range(0, len(vectors), ITEMS_PER_PART):
        part = vectors[start : start + ITEMS_PER_PART].astype(np.float32)
        yield pa.table({"item": start + np.arange(len(part)), "vector": to_lists(part)})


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
