"""What the ranker knows of the catalog: fixed features, and statistics that grow nightly."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.strings import Strings
from thaw_core.data.times import DAY
from thaw_core.nightly.cooccurrence import Cooccurrence, growth
from thaw_core.nightly.history import RequestBatch

UNKNOWN = np.iinfo(np.int64).min
"""A missing time, as `to_micros` gives it. It is earlier than any other."""


@dataclass
class ItemFeatures:
    """What does not change from one refresh to the next. `catalogs` computes it."""

    ids: Strings
    vectors: NDArray[np.float32]
    """The trained model's. With no model they have no columns."""
    words: sparse.csr_array
    """[catalog, words]: each title's TF-IDF weights, of unit length."""
    draws: NDArray[np.int64]
    """A hash of each item's id, which is the same in every catalog."""
    launches: NDArray[np.int64]
    first_seen: NDArray[np.int64]
    is_listable: NDArray[np.bool_]

    @property
    def size(self) -> int:
        return len(self.launches)

    @property
    def is_dated(self) -> NDArray[np.bool_]:
        return self.launches != UNKNOWN

    @property
    def typical_requests(self) -> RequestBatch | None:
        """A fixed sample of training histories, against which an item's fit to a user is judged.

        A release stores what follows from them, and not the histories.
        """
        return None


@dataclass
class ItemStatistics:
    """Each item's sales and neighbours so far. A sale is a user's first event on an item."""

    features: ItemFeatures
    time: int
    """The refresh after the latest sale. Ages are measured from it, whatever today's date."""
    users: NDArray[np.int64]
    sales: dict[int, NDArray[np.float64]]
    """By half-life in days."""
    first_sales: NDArray[np.int64]
    buyer_vectors: NDArray[np.float32]
    cooccurrence: Cooccurrence
    origin: int
    """The time at which a pair in `cooccurrence` weighs one."""
    version: int = 0
    """How many times the statistics have changed."""

    def neighbours(self, items: NDArray) -> sparse.csr_array:
        """[items, catalog]: how often each of these items co-occurred with each other, lately."""
        return self.cooccurrence.rows(items, 1 / float(growth(self.time - self.origin)))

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
