"""Where a query's item stands in its list."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thaw_core.data.ragged import Ragged


def ranks_in(lists: NDArray, targets: Ragged) -> NDArray[np.int64]:
    """The rank, from 1, of each target in its row of [moments, K] lists, or 0 if it is absent."""
    found = lists[targets.owners] == targets.values[:, None]
    return (found.argmax(axis=1) + 1) * found.any(axis=1)


def discounts(ranks: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each query's NDCG. A query has one right item, so the ideal list scores one."""
    return (ranks > 0) / np.log2(1 + np.maximum(ranks, 1))


def hits_at(ranks: NDArray[np.int64], cutoffs: Sequence[int]) -> NDArray[np.bool_]:
    """[queries, cutoffs]: whether each query's item is within each cutoff."""
    return (ranks[:, None] > 0) & (ranks[:, None] <= np.array(cutoffs))
