"""What the ranker knows of the catalog: fixed features, and statistics that grow nightly."""

from functools import cached_property
from zlib import crc32

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.arrays import positions_in, to_lists, to_matrix, to_micros
from thaw_core.data.catalog import Catalog
from thaw_core.data.hashing import rehash
from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import SALES_COLUMNS, STATISTICS
from thaw_core.data.times import DAY
from thaw_core.features.words import unit_tfidf
from thaw_core.nightly.cooccurrence import BuyerVectors, Cooccurrence, growth, strongest
from thaw_core.nightly.history import History, RequestBatch

UNKNOWN = np.iinfo(np.int64).min
"""A missing time, as `to_micros` gives it. It is earlier than any other."""


class ItemFeatures:
    """What does not change from one refresh to the next.

    Args:
        catalog: The candidates. If it has an `is_listable` column, the others are never listed.
        vectors: A trained model's item vectors, if the run has a model.
        calibration: Rows of CALIBRATION, if the run has buyer vectors or explores.
    """

    def __init__(
        self, catalog: Catalog, vectors: NDArray | None = None, calibration: pa.Table | None = None
    ) -> None:
        self.catalog, self.size, self._calibration = catalog, len(catalog), calibration
        self.vectors = np.zeros((self.size, 0)) if vectors is None else vectors.astype(np.float64)
        self.launches, self.first_seen = catalog.launches, to_micros(catalog.rows["first_seen"])
        self.is_dated = self.launches != UNKNOWN
        has_flag = "is_listable" in catalog.rows.column_names
        self.is_listable = catalog.column("is_listable") if has_flag else np.ones(self.size, bool)

    @cached_property
    def words(self) -> sparse.csr_array:
        """[catalog, words]: each title's TF-IDF weights, of unit length."""
        return unit_tfidf(self.catalog.titles).tocsr()

    @cached_property
    def draws(self) -> NDArray[np.int64]:
        """A hash of each item's id, which is the same in every catalog."""
        return rehash(np.array([crc32(name.encode()) for name in self.catalog.ids.to_pylist()]))

    @cached_property
    def typical_requests(self) -> RequestBatch | None:
        """A fixed sample of training histories, against which an item's fit to a user is judged."""
        if not self._calibration:
            return None
        requests = []
        histories = self._calibration["history"].combine_chunks()
        lengths = histories.value_lengths().to_numpy()
        known = Ragged.of(positions_in(histories.flatten(), self.catalog.ids), lengths)
        known = known.where(known.values >= 0)
        for row in range(len(known)):
            history = History(counts_repeats=False)
            history.extend(known[row].tolist(), range(len(known[row])), ())
            requests.append(history.request(0))
        return RequestBatch(requests, to_matrix(self._calibration["vector"]), self.size)

    @cached_property
    def centred(self) -> NDArray[np.float64]:
        """The item vectors less that of the typical purchase. An item with none keeps zeros."""
        bought = self.typical_requests.recent.values if self.typical_requests else np.empty(0, int)
        centre = self.vectors[bought].sum(axis=0) / max(1, len(bought))
        return (self.vectors - centre) * self.vectors.any(axis=1, keepdims=True)


class ItemStatistics:
    """Each item's sales and neighbours so far. A sale is a user's first event on an item.

    Every statistic is a decayed sum. So adding rows of STATISTICS day by day, as the replay does,
    gives what the nightly job gets from one row for each item.
    """

    def __init__(self, features: ItemFeatures) -> None:
        self.features, size = features, features.size
        self.time = self._origin = UNKNOWN
        """The refresh after the latest sale. Ages are measured from it, whatever today's date."""
        self.version = 0
        """How many times rows were added."""
        self.users = np.zeros(size, np.int64)
        self.sales = {half_life: np.zeros(size) for half_life in SALES_COLUMNS}
        self.first_sales = np.full(size, UNKNOWN)
        self._cooccurrence = Cooccurrence(size)
        self._buyers = BuyerVectors(features.centred) if features.typical_requests else None

    def add(self, rows: pa.Table) -> None:
        """Count the rows of later refreshes."""
        if not len(rows):
            return
        self.version += 1
        items, times = rows["item"].to_numpy(), to_micros(rows["as_of"])
        if self.time == UNKNOWN:
            self.time = self._origin = int(times.max())
        before, self.time = self.time, max(self.time, int(times.max()))
        np.add.at(self.users, items, rows["users"].to_numpy())
        for half_life, sales in self.sales.items():
            sales *= 0.5 ** ((self.time - before) / DAY / half_life)
            decay = 0.5 ** ((self.time - times) / DAY / half_life)
            np.add.at(sales, items, rows[SALES_COLUMNS[half_life]].to_numpy() * decay)
        unsold = np.flatnonzero(
            (self.first_sales[items] == UNKNOWN) & (rows["users"].to_numpy() > 0)
        )
        self.first_sales[items[unsold]] = self.time
        np.minimum.at(self.first_sales, items[unsold], to_micros(rows["first_sale"])[unsold])
        if not rows["neighbours"].null_count:
            self._add_neighbours(rows, items, growth(times - self._origin))

    def _add_neighbours(self, rows: pa.Table, items: NDArray, weights: NDArray) -> None:
        pairs = _neighbours_of(rows, self.features.size)
        self._cooccurrence.add(items, sparse.diags_array(weights) @ pairs)
        if self._buyers:
            is_summed = not rows["buyers"].null_count
            sums = to_matrix(rows["buyers"]) if is_summed else pairs @ self._buyers.centred
            distinct, which = np.unique(items, return_inverse=True)
            adding = sparse.coo_array((weights, (which, np.arange(len(items))))).tocsr()
            first_weights = growth(self.first_sales[distinct] - self._origin)
            self._buyers.add(distinct, adding @ sums, first_weights)

    def neighbours(self, items: NDArray) -> sparse.csr_array:
        """[items, catalog]: how often each of these items co-occurred with each other, lately."""
        return self._cooccurrence.rows(items, 1 / float(growth(self.time - self._origin)))

    @property
    def buyer_vectors(self) -> NDArray[np.float64]:
        return self._buyers.vectors if self._buyers else np.zeros((self.features.size, 0))

    def days_since(self, times: NDArray[np.int64]) -> NDArray[np.float64]:
        """Negative for a later time, and infinite for a missing one."""
        return np.where(times == UNKNOWN, np.inf, (self.time - times.astype(np.float64)) / DAY)

    @property
    def days_on_sale(self) -> NDArray[np.float64]:
        """Since the launch, or with no date since the item first sold or was first listed."""
        features, has_sold = self.features, self.users > 0
        first = np.where(
            has_sold, np.minimum(self.first_sales, features.first_seen), features.first_seen
        )
        return self.days_since(np.where(features.is_dated, features.launches, first)).clip(0)


def compact(rows: pa.Table, features: ItemFeatures) -> pa.Table:
    """Shrink rows that each hold all of an item's statistics, with no change to any score."""
    if rows["neighbours"].null_count:
        return rows
    pairs = _neighbours_of(rows, features.size)
    columns = {"buyers": to_lists(pairs @ features.centred)} if features.typical_requests else {}
    kept = strongest(pairs)
    for name, values in (("neighbours", kept.indices), ("weights", kept.data)):
        columns[name] = pa.ListArray.from_arrays(kept.indptr.astype(np.int32), values)
    return pa.table({n: columns.get(n, rows[n]) for n in STATISTICS.names}).cast(STATISTICS)


def _neighbours_of(rows: pa.Table, size: int) -> sparse.csr_array:
    others, weights = (Ragged.from_arrow(rows[name]) for name in ("neighbours", "weights"))
    entries = weights.values, others.values, others.offsets
    return sparse.csr_array(entries, shape=(len(rows), size), copy=True)
