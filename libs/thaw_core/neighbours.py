"""The items that are most like an item, by text alone."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.models.catalog import Catalog
from thaw_core.models.words import tfidf, unit_rows
from thaw_core.topk import NO_ITEM, TILE_SCORES, best

SIMILAR = pa.schema(
    {"item_id": pa.string(), "rank": pa.int32(), "similar_id": pa.string(), "score": pa.float32()}
)
SHARE_OF_WORDS = {"tfidf": 1.0, "sentence": 0.0, "default": 0.5}
"""A score is this share of the TF-IDF cosine, and the rest of the text vectors' cosine."""


class Neighbours:
    """The catalog is in seeded-hash order, which settles ties."""

    def __init__(self, catalog: Catalog, method: str) -> None:
        self.share, self.ids = SHARE_OF_WORDS[method], catalog.ids.combine_chunks()
        self.has_text = np.array([bool(text) for text in catalog.texts])
        is_available = catalog.rows["is_available"].fill_null(True).to_numpy()
        self.offered = np.flatnonzero(self.has_text & is_available).astype(np.int32)
        self.words = unit_rows(tfidf(catalog.texts, least_texts=1)[0])
        dense = catalog.text_vectors if self.share < 1 else np.empty((len(catalog), 0))
        self.vectors = dense.astype(np.float64)

    def of(self, items: NDArray, k: int) -> Iterator[pa.RecordBatch]:
        """Rows of SIMILAR, a tile at a time. An item with no text has none."""
        items, step = items[self.has_text[items]], max(1, TILE_SCORES // len(self.ids))
        words, vectors = self.words[self.offered].T.tocsr(), self.vectors[self.offered].T
        for start in range(0, len(items), step):
            tile = items[start : start + step]
            scores = (1 - self.share) * (self.vectors[tile] @ vectors)
            if self.share:
                scores += self.share * (self.words[tile] @ words).toarray()
            scores[tile[:, None] == self.offered] = -np.inf
            top = best(scores.astype(np.float32), self.offered, k)
            rows, places = np.nonzero(top.items != NO_ITEM)
            found = self.ids.take(top.items[rows, places])
            columns = [self.ids.take(tile[rows]), places + 1, found, top.scores[rows, places]]
            yield pa.record_batch(columns, names=SIMILAR.names).cast(SIMILAR)
