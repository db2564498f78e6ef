"""A recommender's vectors as the rows that Spark ranks with."""

import numpy as np
import pyarrow as pa

from thaw_core.models.recommender import Recommender
from thaw_core.ragged import Ragged
from thaw_core.schemas import QUERY_VECTORS, SCORER, to_lists


def item_rows(model: Recommender) -> pa.Table:
    vectors = model.item_vectors().astype(np.float32)
    return pa.table({"item": np.arange(len(vectors)), "vector": to_lists(vectors)})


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
