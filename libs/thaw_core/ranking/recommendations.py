"""Lists for serving. The Spark job and the Python loader both make theirs here."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.arrays import users_of
from thaw_core.data.schemas import LISTS
from thaw_core.ranking.exposure import Boost, ExposureReranker, boost_for
from thaw_core.ranking.topk import NO_ITEM, TopK

MAX_REACH = 0.25
"""To fill the share of slots, the average new item is pushed to at most this share of users."""


def serving_boost(level: float, new_items: int, tops: tuple[TopK, TopK]) -> Boost:
    """With few new items, the whole level would push each to users whom it does not fit."""
    users, k = tops[0].items.shape
    boost, most = boost_for(level, *tops), max(MAX_REACH * new_items, 1 / users) / k
    if level <= most:
        return boost
    return replace(boost, offset=min(boost.offset, max(0, boost_for(most, *tops).offset)))


class RecommendationBuilder:
    """Turns items' positions into rows of LISTS."""

    def __init__(self, catalog: pa.Table) -> None:
        """`catalog` is the audience's, in item order."""
        self.ids = catalog["item_id"].combine_chunks()
        self.is_new, self.events, self.recent, is_listable = (
            catalog[name].to_numpy()
            for name in ("is_cold", "events", "recent_events", "is_listable")
        )
        popular = np.lexsort((-users_of(catalog), -self.recent))
        self.popular = popular[is_listable[popular]]

    def lists(self, tops: tuple[TopK, TopK], boost: Boost) -> tuple[NDArray[np.int64], pa.Table]:
        """Each row's position among the queries, and the rows."""
        return self._rows(*ExposureReranker(*tops).scored(boost))

    def fallbacks(self, seen: Sequence[NDArray], k: int) -> tuple[NDArray[np.int64], pa.Table]:
        """For users with no history: what the most users have had an event on lately."""
        items = np.full((len(seen), k), NO_ITEM)
        for row, had in zip(items, seen, strict=True):
            best = self.popular[: k + len(had)]
            best = best[~np.isin(best, had)][:k]
            row[: len(best)] = best
        return self._rows(items, self.recent[items])

    def _rows(self, items: NDArray, scores: NDArray) -> tuple[NDArray[np.int64], pa.Table]:
        owners, places = np.nonzero(items != NO_ITEM)
        listed = items[owners, places]
        columns = [
            places + 1,
            self.ids.take(listed),
            scores[owners, places].astype(np.float32),
            self.events[listed] == 0,
            self.is_new[listed],
        ]
        return owners, pa.table(columns, names=LISTS.names).cast(LISTS)
