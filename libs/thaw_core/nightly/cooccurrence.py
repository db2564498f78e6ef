"""Which items the same users bought close together, and what that says of each item's buyers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.times import DAY
from thaw_core.features.vectors import unit_length

WINDOW = 10
"""Two items co-occur if a user first bought them within this many new items of each other."""
HALF_LIFE = 365 * DAY
NEIGHBOURS = 300
"""Scores read only so many of an item's strongest neighbours, so a release stores no more."""
OWN_WEIGHT = 2
"""An item's own vector counts as this many neighbours in its buyer vector."""


def growth(micros: NDArray | int) -> NDArray:
    """The weight of a pair against one that is this much older."""
    return np.exp2(np.minimum(np.divide(micros, HALF_LIFE), 500))


def strongest(rows: sparse.csr_array) -> sparse.csr_array:
    """Keep each row's NEIGHBOURS largest entries. Of equal ones, the earlier items stay."""
    rows.sort_indices()
    keys, ends = rows.data.astype(np.float32, copy=True), rows.indptr
    for row in np.flatnonzero(np.diff(ends) > NEIGHBOURS):
        weights, kept = keys[ends[row] : ends[row + 1]], rows.data[ends[row] : ends[row + 1]]
        least = np.partition(weights, -NEIGHBOURS)[-NEIGHBOURS]
        room = NEIGHBOURS - np.count_nonzero(weights > least)
        kept[weights < least] = 0
        kept[np.flatnonzero(weights == least)[room:]] = 0
    rows.eliminate_zeros()
    return rows


@dataclass
class Cooccurrence:
    """A growing item-by-item matrix of pair weights.

    Later pairs are given more weight, so that earlier ones never have to be decayed. New pairs
    wait in a second matrix, so that a day's cost does not depend on how many came before.
    """

    settled: sparse.csr_array
    pending: sparse.csr_array | None = None

    def add(self, items: NDArray, rows: sparse.csr_array) -> None:
        """Add `rows[n]` to the row of `items[n]`."""
        cells = np.repeat(items, np.diff(rows.indptr)), rows.indices
        added = sparse.coo_array((rows.data, cells), self.settled.shape).tocsr()
        self.pending = added if self.pending is None else self.pending + added
        if 8 * self.pending.nnz > self.settled.nnz:
            self.settled, self.pending = self.settled + self.pending, None

    def rows(self, items: NDArray, scale: float) -> sparse.csr_array:
        """[items, catalog]: each item's strongest neighbours, with their weights times `scale`.

        The weights are rounded to float32, in which a release stores them.
        """
        rows = self.settled[items]
        rows = rows if self.pending is None else rows + self.pending[items]
        rows.data = (rows.data * scale).astype(np.float32)
        return strongest(rows)


class BuyerVectors:
    """For each item, the direction of the other items that its buyers bought.

    It starts as the item's own vector, and moves from its text to its buyers' taste as it sells.
    """

    def __init__(self, centred: NDArray[np.float64]) -> None:
        self.centred, self.vectors = centred, unit_length(centred).astype(np.float32)
        self._sums = np.zeros_like(centred)

    def add(self, items: NDArray, sums: NDArray, first_weights: NDArray) -> None:
        """Add to the sums of distinct `items`. `first_weights` are those of their first sales."""
        self._sums[items] += sums
        own = OWN_WEIGHT * self.centred[items]
        self.vectors[items] = unit_length(self._sums[items] / first_weights[:, None] + own)
