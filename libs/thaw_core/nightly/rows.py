"""Lists as the rows that are published. The Spark job and the loader both make theirs here."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.schemas import LISTS
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.ranking.topk import NO_ITEM, TopK

FALLBACK_HALF_LIFE = 14


class RecommendationBuilder:
    """Turns items' positions into rows of LISTS. Every array has an entry for each item."""

    def __init__(
        self,
        ids: pa.ChunkedArray,
        is_new: NDArray[np.bool_],
        is_listable: NDArray[np.bool_],
        users: NDArray,
        recent_sales: NDArray,
    ) -> None:
        self.ids, self.is_new, self.is_cold = ids.combine_chunks(), is_new, users == 0
        self.recent_sales = recent_sales.astype(np.float32)
        popular = np.lexsort((-users, -self.recent_sales))
        self.popular = popular[is_listable[popular]]

    @classmethod
    def of(cls, ranker: NightlyRanker) -> Self:
        items, features = ranker.items, ranker.items.features
        recent = items.sales[FALLBACK_HALF_LIFE]
        return cls(features.catalog.ids, ranker.is_new, features.is_listable, items.users, recent)

    def rows(self, lists: TopK) -> tuple[NDArray[np.int64], pa.Table]:
        """Each row's position among the lists, and the rows."""
        owners, places = np.nonzero(lists.items != NO_ITEM)
        items = lists.items[owners, places]
        columns = [
            places + 1,
            self.ids.take(items),
            lists.scores[owners, places].astype(np.float32),
            self.is_cold[items],
            self.is_new[items],
        ]
        return owners, pa.table(columns, names=LISTS.names).cast(LISTS)

    def fallbacks(self, seen: Sequence[NDArray], k: int, is_late: NDArray | None = None) -> TopK:
        """For users with no history: what sold most lately, but for what `is_late` to launch."""
        popular = self.popular if is_late is None else self.popular[~is_late[self.popular]]
        items = np.full((len(seen), k), NO_ITEM, np.int32)
        for row, had in zip(items, seen, strict=True):
            best = popular[: k + len(had)]
            best = best[~np.isin(best, had)][:k]
            row[: len(best)] = best
        return TopK(items, self.recent_sales[items])
