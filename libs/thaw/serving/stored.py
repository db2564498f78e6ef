"""Open a release with the full install: one on S3, one of an earlier format, or a torch model."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from thaw.runtime.workspace import Workspace
from thaw.serving.manifest import Release
from thaw.serving.opening import Encoder, OpenRelease
from thaw_core.data.arrays import users_of
from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import Snapshot
from thaw_core.nightly import publishing
from thaw_core.nightly.bundle import FALLBACK_HALF_LIFE, Bundle
from thaw_core.nightly.catalogs import CatalogFeatures, attributes_of
from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.lists import Lists
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.rules import CatalogRules
from thaw_core.nightly.signals import ModelScore
from thaw_core.nightly.statistics import RunningStatistics
from thaw_core.ranking.exposure import Boost, ExposureReranker, cap_for
from thaw_core.ranking.topk import TopK
from thaw_core.settings import Rules
from thaw_core.settings.runs import RUNS
from thaw_core.store import bundles, nightly
from thaw_core.store.catalog import read_catalog


def open_releases(out: str | Path) -> tuple[OpenRelease, OpenRelease]:
    workspace = Workspace.open(out)
    release = workspace.require_release()
    behind, opened = workspace.release_behind("fallback") or release, _open(workspace, release)
    return opened, opened if behind == release else _open(workspace, behind)


def _open(workspace: Workspace, release: Release) -> OpenRelease:
    found = {name: workspace.snapshot(table) for name, table in release.tables.items()}
    if "bundle" not in found:
        return _rebuild(release, found)
    (row,) = tables.read(found["bundle"]).to_pylist()
    with bundles.fetched(StoredPath(found["bundle"].path) / row["files"]) as folder:
        opened = OpenRelease.mapped(folder, release.now)
    if opened.lacks_encoder:
        encoder, _ = _load_model(release, found, _catalog(release, found))
        return replace(opened, encoder=encoder)
    return opened


def _catalog(release: Release, found: dict[str, Snapshot]) -> Catalog:
    texts = found["text_vectors"] if RUNS[release.fit.run].needs_text_vectors else None
    return read_catalog(found["catalog"], texts)


def _load_model(
    release: Release, found: dict[str, Snapshot], catalog: Catalog
) -> tuple[Encoder, NDArray]:
    from thaw_core.store import models  # torch takes seconds to import, and a baseline has none

    model = models.load(release.fit.run, found.get("model"), catalog, blended="ranker" not in found)
    return lambda items: model.query_vectors([""], Ragged.from_rows([items]))[
        0
    ], model.item_vectors()


def _rebuild(release: Release, found: dict[str, Snapshot]) -> OpenRelease:
    """A bundle from the tables of formats 1 to 3."""
    catalog, run, split = _catalog(release, found), release.fit.run, release.fit.settings.split
    (published,), is_frozen = tables.read(found["published"]).to_pylist(), "ranker" not in found
    has_model, sample = is_frozen or not RUNS[run].is_baseline, found.get("calibration")
    encoder, vectors = _load_model(release, found, catalog) if has_model else (None, None)
    if "first_seen" not in catalog.rows.column_names:
        catalog = nightly.first_seen_at(catalog, 0)
    items = RunningStatistics(CatalogFeatures(catalog, vectors, sample and tables.read(sample)))
    rules = CatalogRules.of(Rules(), attributes_of(catalog.rows), items.features.ids)
    if is_frozen:
        items.users, items.sales[FALLBACK_HALF_LIFE] = (
            users_of(catalog.rows),
            catalog.column("recent_events"),
        )
        signals = [ModelScore(weight=1)]
        served = publishing.stored(
            RankerParameters(run=run, signals=[*signals], allow_repeats=split.allow_repeats),
            items,
            rules,
        )
        served.refresh.is_new[:] = catalog.is_cold  # which marked new items in those formats
    else:
        items.add(nightly.read_statistics(found["statistics"]))
        served = publishing.stored(nightly.read_rankers(found["ranker"])[run], items, rules)
    parts = (
        release.id,
        published["k"],
        split.max_history,
        items,
        rules,
        np.full(len(catalog), -1, np.int32),
        served,
        publishing.fallback_of(served, items),
        None,
    )
    bundle = Bundle(*parts)
    if is_frozen:
        offset = published["offset"] if published["offset"] < 1e9 else np.inf
        bundle = _FrozenBundle(*parts, offset, published["level"] if RUNS[run].blended else 1.0)
    return OpenRelease(bundle, None, encoder, release.now)


@dataclass(frozen=True)
class _FrozenBundle(Bundle):
    """Of format 1 or 2, whose lists were a dot product with an offset for new items."""

    offset: float
    level: float

    @cached_property
    def ranker(self) -> NightlyRanker:
        return _FrozenRanker(self)


class _FrozenRanker(NightlyRanker):
    def __init__(self, bundle: _FrozenBundle) -> None:
        super().__init__(bundle.served.parameters, bundle.items, refresh=bundle.served.refresh)
        self.offset, self.level = bundle.offset, bundle.level

    def lists(self, batch: RequestBatch, k: int, is_exact: bool = False) -> Lists:
        scores = self.scorer(batch).scores()
        reranker = ExposureReranker(scores.top(k, ~self.is_new), scores.top(k, self.is_new))
        items, boosted = reranker.scored(Boost(self.offset, cap_for(self.level, k)))
        return Lists.by_score(TopK(items, boosted.astype(np.float32)))
