import numpy as np
import pyarrow as pa
import pytest

from thaw_core import neighbours
from thaw_core.models.catalog import Catalog
from thaw_core.schemas import to_lists

TITLES = {"a": "red tent", "twin": "red tent", "b": "red tent pegs", "c": "mug", "gone": "red tent"}


def lists(method, k):
    ids, nothing = [*TITLES, "blank"], pa.nulls(len(TITLES) + 1, pa.string())
    rows = {"item_id": ids, "title": [*TITLES.values(), None]}
    rows |= dict.fromkeys(["brand", "categories", "description"], nothing)
    rows["is_available"] = [None, True, None, None, False, None]
    vectors = to_lists(np.array([[1, 0], [1, 0], [0.8, 0.6], [0, 1], [1, 0]], np.float32))
    catalog = Catalog(pa.table(rows), pa.table({"item_id": list(TITLES), "vector": vectors}))
    found = pa.Table.from_batches(neighbours.Neighbours(catalog, method).of(np.arange(6), k))
    return found.to_pandas().groupby("item_id").similar_id.agg(list).to_dict()


@pytest.mark.parametrize("method", neighbours.SHARE_OF_WORDS)
def test_twins_are_each_others_neighbour_and_not_their_own(method, monkeypatch):
    monkeypatch.setattr(neighbours, "TILE_SCORES", 12)
    found = lists(method, k=9)
    assert (found["a"], found["twin"]) == (["twin", "b", "c"], ["a", "b", "c"])
    assert found["gone"] == ["a", "twin", "b", "c"]
    assert "blank" not in found
