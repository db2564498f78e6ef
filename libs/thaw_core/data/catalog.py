"""A split's catalog, in memory. An item is its position here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from numpy.typing import NDArray

from thaw_core.data.arrays import to_micros, vectors_of

TEXT_COLUMNS = ("title", "brand", "categories", "description")
DESCRIPTION_LENGTH = 200
"""The start of a description says what an item is. The rest would drown its title."""
ITEMS_PER_BLOCK = 2**14


def in_blocks(count: int) -> list[NDArray[np.int64]]:
    """Split the positions below `count` into blocks, which bound the size of temporary arrays."""
    return np.array_split(np.arange(count), count // ITEMS_PER_BLOCK + 1)


def distinct_texts(items: pa.Table) -> tuple[list[str], NDArray[np.int64]]:
    """The items' distinct texts, and the position of each item's among them.

    A text is what is known of an item in words: its title, brand, categories and description.
    """
    columns = [items[name].cast(pa.large_string()).fill_null("") for name in TEXT_COLUMNS]
    columns[-1] = pc.utf8_slice_codeunits(columns[-1], 0, DESCRIPTION_LENGTH)
    group = first = np.zeros(len(items), np.int64)
    for column in columns:
        codes = pc.index_in(column, value_set=pc.unique(column)).to_numpy()
        _, first, group = np.unique(
            group * len(items) + codes, return_index=True, return_inverse=True
        )
    positions: dict[str, int] = {}
    rows = zip(*(column.take(first).to_pylist() for column in columns), strict=True)
    of_group = [positions.setdefault(_text(*row), len(positions)) for row in rows]
    return list(positions), np.array(of_group, np.int64)[group]


def _text(title: str, brand: str, categories: str, description: str) -> str:
    brand = "" if brand.casefold() in title.casefold() else brand
    return ". ".join(filter(None, (title, brand, categories, description)))


def item_texts(items: pa.Table) -> list[str]:
    """Each item's text, which is empty if nothing is known of it."""
    texts, positions = distinct_texts(items)
    return np.array(texts, object)[positions].tolist()


def texts_by_length(items: pa.Table) -> list[tuple[str, str]]:
    """Ids and texts: by length for little padding, then by id so that batches are always alike."""
    named = zip(items["item_id"].to_pylist(), item_texts(items), strict=True)
    return sorted((item for item in named if item[1]), key=lambda item: (len(item[1]), item))


@dataclass(frozen=True)
class Catalog:
    rows: pa.Table
    """The `catalog` table, in item order."""
    embedded: pa.Table | ds.Dataset | None = None
    """The `text_vectors` table, for models that need it."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, items: NDArray) -> "Catalog":
        """A catalog of only these items, which get new positions."""
        return Catalog(self.rows.take(items), self.embedded)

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
        return self.rows["title"].cast(pa.large_string()).fill_null("").to_numpy().tolist()

    @cached_property
    def texts(self) -> list[str]:
        return item_texts(self.rows)

    @cached_property
    def text_vectors(self) -> NDArray[np.float32]:
        """[N, D], of unit length, or zero for an item with no text."""
        assert self.embedded is not None, "this run was planned without text vectors"
        return vectors_of(self.ids, self.embedded, "vector")
