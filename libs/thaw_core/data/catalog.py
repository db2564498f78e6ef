"""A split's catalog, in memory. An item is its position here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.arrays import to_micros, vectors_of

DESCRIPTION_LENGTH = 200
"""The start of a description says what an item is. The rest would drown its title."""


def item_texts(items: pa.Table) -> list[str]:
    """What is known of each item in words: its title, brand, categories and description."""
    texts = []
    for row in items.select(["title", "brand", "categories", "description"]).to_pylist():
        title, brand, categories, description = (value or "" for value in row.values())
        brand = "" if brand.casefold() in title.casefold() else brand
        parts = title, brand, categories, description[:DESCRIPTION_LENGTH]
        texts.append(". ".join(filter(None, parts)))
    return texts


def texts_by_length(items: pa.Table) -> list[tuple[str, str]]:
    """Ids and texts: by length for little padding, then by id so that batches are always alike."""
    named = zip(items["item_id"].to_pylist(), item_texts(items), strict=True)
    return sorted((item for item in named if item[1]), key=lambda item: (len(item[1]), item))


@dataclass(frozen=True)
class Catalog:
    rows: pa.Table
    """The `catalog` table, in item order."""
    embedded: pa.Table | None = None
    """The `text_vectors` table, for models that need it."""

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> NDArray:
        return self.rows[name].to_numpy()

    @property
    def ids(self) -> pa.ChunkedArray:
        return self.rows["item_id"]

    @cached_property
    def is_cold(self) -> NDArray[np.bool_]:
        return self.column("is_cold")

    @cached_property
    def launches(self) -> NDArray[np.int64]:
        return to_micros(self.rows["launched_at"])

    @cached_property
    def titles(self) -> list[str]:
        return [title or "" for title in self.rows["title"].to_pylist()]

    @cached_property
    def texts(self) -> list[str]:
        return item_texts(self.rows)

    @cached_property
    def text_vectors(self) -> NDArray[np.float32]:
        """[N, D], of unit length, or zero for an item with no text."""
        assert self.embedded is not None, "this run was planned without text vectors"
        return vectors_of(self.ids, self.embedded, "vector")
