"""The validation queries on which a training worker compares epochs and weights."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.arrays import to_micros
from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.data.seen import MOMENT_ORDER, SeenSoFar
from thaw_core.evaluation.metrics import discounts, ranks_in
from thaw_core.io import tables
from thaw_core.io.tables import Snapshot
from thaw_core.models.recommender import Recommender
from thaw_core.ranking.exposure import Boost, ExposureReranker, boost_for
from thaw_core.ranking.scorers import scorer_from
from thaw_core.ranking.topk import Ranker
from thaw_core.settings import LIST_LENGTH

MOMENTS = 5000
COMPARISON_LEVEL = 0.2
"""Models whose exposure is controlled are compared with this share of the slots cold."""


@dataclass(frozen=True)
class Validation:
    moments: pa.Table
    catalog: Catalog

    @classmethod
    def read(cls, moments: Snapshot, catalog: Catalog) -> Self:
        """At most MOMENTS moments, of the users with the lowest hashes."""
        table, draw, asked = tables.dataset(moments), pc.field("draw"), ~pc.field("is_probe")
        share = MOMENTS / max(1, table.count_rows())
        while share < 1 and table.count_rows(asked & (draw < share)) < MOMENTS:
            share *= 2
        rows = table.to_table(filter=asked & (draw < share))
        order = [(name, "ascending") for name in ("draw", *MOMENT_ORDER)]
        return cls(rows.sort_by(order).slice(0, MOMENTS), catalog)

    def __len__(self) -> int:
        return len(self.moments)

    @property
    def users(self) -> list[str]:
        return self.moments["user_id"].to_pylist()

    @property
    def histories(self) -> Ragged:
        return Ragged.from_arrow(self.moments["history"])

    @property
    def targets(self) -> Ragged:
        return Ragged.from_arrow(self.moments["targets"])

    def ndcg(self, model: Recommender, controls_exposure: bool) -> float:
        """NDCG@50 over warm and cold queries, ranked as the backtest ranks."""
        ranker = Ranker(
            model.item_vectors(),
            self.catalog.is_cold,
            self.catalog.launches,
            scorer_from(model.scorer_parameters()),
        )
        warm, cold = ranker.rank(
            model.query_vectors(self.users, self.histories),
            to_micros(self.moments["timestamp"]),
            SeenSoFar().at(self.moments),
            LIST_LENGTH,
        )
        boost = boost_for(COMPARISON_LEVEL, warm, cold) if controls_exposure else Boost()
        lists, _ = ExposureReranker(warm, cold).lists(boost)
        return float(discounts(ranks_in(lists, self.targets)).mean())
