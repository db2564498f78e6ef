"""Add up rows of STATISTICS, refresh by refresh or all at once."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.arrays import to_matrix, to_micros
from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import SALES_COLUMNS
from thaw_core.data.times import DAY
from thaw_core.nightly.catalogs import CatalogFeatures
from thaw_core.nightly.cooccurrence import BuyerVectors, Cooccurrence, growth, strongest
from thaw_core.nightly.items import UNKNOWN, ItemStatistics


class RunningStatistics(ItemStatistics):
    """Statistics that start empty, and that later refreshes add to.

    Every statistic is a decayed sum. So adding rows day by day, as the replay does, gives what the
    nightly job gets from one row for each item.
    """

    def __init__(self, features: CatalogFeatures) -> None:
        size = features.size
        self._buyers = BuyerVectors(features.centred) if features.typical_requests else None
        super().__init__(
            features,
            time=UNKNOWN,
            users=np.zeros(size, np.int64),
            sales={half_life: np.zeros(size) for half_life in SALES_COLUMNS},
            first_sales=np.full(size, UNKNOWN),
            buyer_vectors=self._buyers.vectors if self._buyers else np.zeros((size, 0), np.float32),
            cooccurrence=Cooccurrence(sparse.csr_array((size, size))),
            origin=UNKNOWN,
        )

    def add(self, rows: pa.Table) -> None:
        """Count the rows of later refreshes."""
        if (pairs := self._count(rows)) is not None:
            self.cooccurrence.add(rows["item"].to_numpy(), pairs)

    def finished(self, parts: Iterable[pa.Table]) -> ItemStatistics:
        """The statistics of one refresh, from parts whose rows each hold all of an item's.

        Only each item's strongest neighbours are kept, which changes no score.
        """
        items, kept, size = [], [], self.features.size
        for rows in parts:
            if (pairs := self._count(rows)) is not None:
                items.append(rows["item"].to_numpy())
                kept.append(strongest(pairs.astype(np.float32)))
        # Items with no row point at an empty last one.
        stacked = sparse.vstack([*kept, sparse.csr_array((1, size), dtype=np.float32)], "csr")
        row_of = np.full(size, stacked.shape[0] - 1)
        row_of[np.concatenate([*items, np.empty(0, int)])] = np.arange(stacked.shape[0] - 1)
        fields = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return replace(ItemStatistics(**fields), cooccurrence=Cooccurrence(stacked[row_of]))

    def _count(self, rows: pa.Table) -> sparse.csr_array | None:
        """Count all but the rows' neighbours, and give those, if they have any."""
        if not len(rows):
            return None
        self.version += 1
        items, times = rows["item"].to_numpy(), to_micros(rows["as_of"])
        if self.time == UNKNOWN:
            self.time = self.origin = int(times.max())
        before, self.time = self.time, max(self.time, int(times.max()))
        np.add.at(self.users, items, rows["users"].to_numpy())
        for half_life, sales in self.sales.items():
            if self.time > before:
                sales *= 0.5 ** ((self.time - before) / DAY / half_life)
            decay = 0.5 ** ((self.time - times) / DAY / half_life)
            np.add.at(sales, items, rows[SALES_COLUMNS[half_life]].to_numpy() * decay)
        is_first = (self.first_sales[items] == UNKNOWN) & (rows["users"].to_numpy() > 0)
        self.first_sales[items[is_first]] = self.time
        np.minimum.at(self.first_sales, items[is_first], to_micros(rows["first_sale"])[is_first])
        if rows["neighbours"].null_count:
            return None
        others, counts = (Ragged.from_arrow(rows[name]) for name in ("neighbours", "weights"))
        weights = growth(times - self.origin)
        entries = counts.values * weights[counts.owners], others.values, others.offsets
        pairs = sparse.csr_array(entries, shape=(len(rows), self.features.size), copy=True)
        if self._buyers:
            # Format 3 stored the sums, since it kept too few neighbours to compute them.
            is_summed = not rows["buyers"].null_count
            sums = to_matrix(rows["buyers"]) if is_summed else pairs @ self._buyers.centred
            self._add_buyers(self._buyers, items, sums)
        return pairs

    def _add_buyers(self, buyers: BuyerVectors, items: NDArray, sums: NDArray) -> None:
        distinct, which = np.unique(items, return_inverse=True)
        adding = sparse.coo_array((np.ones(len(items)), (which, np.arange(len(items))))).tocsr()
        buyers.add(distinct, adding @ sums, growth(self.first_sales[distinct] - self.origin))
