"""Numbers the items and writes a catalog. The driver holds a few values for each, and no text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from numpy.typing import NDArray

from thaw_core.stages import parts
from thaw_core.stages.tables import CatalogTable, ItemsTable
from thaw_core.timelines.popularity import catalog_order


@dataclass(frozen=True)
class NumberedItems:
    """Some rows of the items table, in catalog order."""

    dataset: ds.Dataset
    values: pa.Table
    """`item_id`, the columns that were asked for, and each item's `row` in the dataset."""

    @classmethod
    def read(cls, table: ItemsTable, seed: int, *columns: str) -> Self:
        dataset = table.dataset()
        values = dataset.to_table(["item_id", *columns])
        order = catalog_order(values["item_id"].combine_chunks(), seed)
        return cls(dataset, values.take(order).append_column("row", [order]))

    @property
    def ids(self) -> pa.Array:
        return self.values["item_id"].combine_chunks()

    def where(self, is_kept: NDArray[np.bool_]) -> Self:
        return replace(self, values=self.values.filter(is_kept))

    def write(self, catalog: CatalogTable, columns: Mapping[str, NDArray | pa.Array]) -> None:
        """Write the items with all their own columns, their numbers, and these."""
        dataset = self.dataset
        added = pa.table({"item": np.arange(len(self.values)), **columns})
        numbers = np.full(dataset.count_rows(), -1)
        numbers[self.values["row"].to_numpy()] = np.arange(len(self.values))
        names = dataset.schema.names + added.column_names
        catalog.require_columns(names)

        def rows() -> Iterator[pa.Table]:
            start = 0
            for some in parts.in_pieces(dataset):
                items, start = numbers[start : start + len(some)], start + len(some)
                own, more = some.filter(items >= 0), added.take(items[items >= 0])
                yield pa.table(own.columns + more.columns, names)

        parts.commit(catalog, parts.write_files(catalog, rows()), names)
