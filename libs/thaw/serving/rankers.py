"""A release's tables as a ranker in this process."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from thaw.runtime.workspace import Workspace
from thaw.serving.manifest import Release
from thaw_core.data.arrays import users_of
from thaw_core.data.ragged import Ragged
from thaw_core.io import tables
from thaw_core.nightly.history import Request, RequestBatch
from thaw_core.nightly.items import ItemFeatures, ItemStatistics
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.rows import RecommendationBuilder
from thaw_core.ranking.exposure import Boost, ExposureReranker, cap_for
from thaw_core.ranking.scorers import DotProduct
from thaw_core.ranking.topk import Ranker, TopK
from thaw_core.settings.runs import RUNS
from thaw_core.store import nightly
from thaw_core.store.catalog import read_catalog


class ReleasedRanker(ABC):
    builder: RecommendationBuilder

    def __init__(self, workspace: Workspace, release: Release) -> None:
        self.tables = {name: workspace.snapshot(table) for name, table in release.tables.items()}
        self.run, self.max_history = release.fit.run, release.fit.settings.split.max_history
        texts = self.tables["text_vectors"] if RUNS[self.run].needs_text_vectors else None
        self.catalog = read_catalog(self.tables["catalog"], texts)
        (self.published,) = tables.read(self.tables["published"]).to_pylist()
        self.launches, self.k = self.catalog.launches, self.published["k"]

    @abstractmethod
    def top_k(self, history: NDArray, request: Request, k: int) -> TopK:
        """One user's list. `history` is the items of all their events, in order."""

    def load_model(self, blended: bool) -> NDArray[np.float32]:
        """Load the run's model, and give its item vectors."""
        from thaw_core.store import models  # torch takes seconds to import, and a baseline has none

        self.model = models.load(self.run, self.tables.get("model"), self.catalog, blended=blended)
        return self.model.item_vectors().astype(np.float32)

    def encode(self, history: NDArray) -> NDArray[np.float32]:
        latest = Ragged.from_rows([history[-self.max_history :]])
        return self.model.query_vectors([""], latest).astype(np.float32)


class NightlyRelease(ReleasedRanker):
    def __init__(self, workspace: Workspace, release: Release) -> None:
        super().__init__(workspace, release)
        self.has_model, sample = not RUNS[self.run].is_baseline, self.tables.get("calibration")
        vectors = self.load_model(blended=False) if self.has_model else None
        items = ItemStatistics(ItemFeatures(self.catalog, vectors, sample and tables.read(sample)))
        items.add(nightly.read_statistics(self.tables["statistics"]))
        self.ranker = NightlyRanker(nightly.read_rankers(self.tables["ranker"])[self.run], items)
        self.builder = RecommendationBuilder.of(self.ranker)

    def top_k(self, history: NDArray, request: Request, k: int) -> TopK:
        vectors = self.encode(history) if self.has_model else None
        return self.ranker.lists(RequestBatch([request], vectors, len(self.catalog)), k)


class FrozenRelease(ReleasedRanker):
    """A release of format 1 or 2, whose lists were a dot product with an offset for new items.

    Its catalog marks new items as `is_cold`, and dates what is not listable in the year 9999.
    """

    def __init__(self, workspace: Workspace, release: Release) -> None:
        super().__init__(workspace, release)
        catalog = self.catalog
        self.ranker = Ranker(
            self.load_model(blended=True), catalog.is_cold, self.launches, DotProduct()
        )
        is_listable, recent = catalog.column("is_listable"), catalog.column("recent_events")
        self.builder = RecommendationBuilder(
            catalog.ids, catalog.is_cold, is_listable, users_of(catalog.rows), recent
        )

    def top_k(self, history: NDArray, request: Request, k: int) -> TopK:
        tops = self.ranker.rank(self.encode(history), np.zeros(1, int), [request.seen], k)
        level = self.published["level"] if RUNS[self.run].blended else 1.0
        offset = self.published["offset"] if self.published["offset"] < 1e9 else np.inf
        items, scores = ExposureReranker(*tops).scored(Boost(offset, cap_for(level, k)))
        return TopK(items, scores.astype(np.float32))


def load_ranker(workspace: Workspace, release: Release) -> ReleasedRanker:
    return (NightlyRelease if "ranker" in release.tables else FrozenRelease)(workspace, release)
