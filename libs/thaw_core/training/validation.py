"""Score a model on validation queries, to compare epochs and preference weights."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from thaw_core.data.arrays import to_micros
from thaw_core.data.catalog import Catalog, in_blocks
from thaw_core.data.ragged import Ragged
from thaw_core.data.seen import MOMENT_ORDER, SeenSoFar
from thaw_core.evaluation.metrics import discounts, ranks_in
from thaw_core.models.recommender import Recommender
from thaw_core.ranking.exposure import Boost, ExposureReranker, boost_for
from thaw_core.ranking.scorers import scorer_from
from thaw_core.ranking.topk import Ranker
from thaw_core.settings import LIST_LENGTH

MAX_REQUESTS = 5000
MAX_CANDIDATES = 2**17
"""Of a larger catalog, only the true items and this many others are ranked."""
COMPARISON_LEVEL = 0.2
"""The share of slots that cold items get when models with controlled exposure are compared."""


@dataclass(frozen=True)
class Validation:
    """Requests in memory, as rows of the `moments` table, each with its true next items."""

    requests: pa.Table
    catalog: Catalog

    @classmethod
    def sample(cls, requests: ds.Dataset, catalog: Catalog) -> Self:
        """Read at most MAX_REQUESTS requests: those of the users with the lowest hashes."""
        draw, is_query = pc.field("draw"), ~pc.field("is_probe")
        share = MAX_REQUESTS / max(1, requests.count_rows())
        while share < 1 and requests.count_rows(is_query & (draw < share)) < MAX_REQUESTS:
            share *= 2
        rows = requests.to_table(filter=is_query & (draw < share))
        order = [(name, "ascending") for name in ("draw", *MOMENT_ORDER)]
        return cls(rows.sort_by(order).slice(0, MAX_REQUESTS), catalog)

    def __len__(self) -> int:
        return len(self.requests)

    @property
    def users(self) -> list[str]:
        return self.requests["user_id"].to_pylist()

    @property
    def histories(self) -> Ragged:
        return Ragged.from_arrow(self.requests["history"])

    @property
    def targets(self) -> Ragged:
        return Ragged.from_arrow(self.requests["targets"])

    def ndcg(self, model: Recommender, controls_exposure: bool, device: str = "cpu") -> float:
        """NDCG@50 over warm and cold queries, ranked as the backtest ranks."""
        # A catalog is in hash order, so its first items are a sample.
        items = np.union1d(np.arange(min(len(self.catalog), MAX_CANDIDATES)), self.targets.values)
        ranker = Ranker(
            np.vstack([model.item_block(items[block]) for block in in_blocks(len(items))]),
            self.catalog.is_cold[items],
            self.catalog.launches[items],
            scorer_from(model.scorer_parameters()),
            items,
            device,
        )
        warm, cold = ranker.rank(
            model.query_vectors(self.users, self.histories),
            to_micros(self.requests["timestamp"]),
            SeenSoFar().at(self.requests),
            LIST_LENGTH,
        )
        boost = boost_for(COMPARISON_LEVEL, warm, cold) if controls_exposure else Boost()
        lists, _ = ExposureReranker(warm, cold).lists(boost)
        return float(discounts(ranks_in(lists, self.targets)).mean())
