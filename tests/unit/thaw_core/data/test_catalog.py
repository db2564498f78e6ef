import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from thaw_core.data.arrays import to_lists, vectors_of
from thaw_core.data.catalog import TEXT_COLUMNS, distinct_texts, item_texts


def test_items_with_one_text_share_it_even_if_their_columns_differ():
    rows = [
        ("Straße mug", "STRASSE", None, None),
        (None, None, None, None),
        ("Straße mug", None, "", None),
        ("Cup", "Acme", "Home", "é" * 201),
        ("Cup", "Acme", "Home", "é" * 200 + "x"),
    ]
    items = pa.table(list(map(list, zip(*rows, strict=True))), TEXT_COLUMNS)
    cup = "Cup. Acme. Home. " + "é" * 200
    assert item_texts(items) == ["Straße mug", "", "Straße mug", cup, cup]
    assert sorted(distinct_texts(items)[0]) == ["", cup, "Straße mug"]
    assert item_texts(items[:0]) == []


def test_vectors_are_found_across_batches_and_an_unknown_id_gets_zeros():
    vectors = np.arange(10, dtype=np.float32).reshape(5, 2)
    rows = pa.table({"item_id": list("abcde"), "vector": to_lists(vectors)})
    ids = pa.array(["e", "x", "a", "e", "c"])
    found = vectors_of(ids, ds.dataset(rows.to_batches(2)), "vector")
    assert (found.tolist(), found.dtype) == ([[8, 9], [0, 0], [0, 1], [8, 9], [4, 5]], np.float32)
    assert vectors_of(ids, rows[:0], "vector").tolist() == [[0]] * 5
