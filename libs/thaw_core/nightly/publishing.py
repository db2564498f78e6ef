"""Build a release's bundle: its rankers, its fallback and, for a large catalog, its index."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from thaw_core.nightly.bundle import FALLBACK_HALF_LIFE, Bundle, StoredRanker
from thaw_core.nightly.history import MIN_BATCH, RequestBatch
from thaw_core.nightly.items import ItemStatistics
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.ranker import NightlyRanker, Refresh
from thaw_core.nightly.rules import CatalogRules
from thaw_core.nightly.shortlists import Shortlister
from thaw_core.nightly.trials import fit_scorer
from thaw_core.ranking.topk import NO_ITEM

INDEXED_ITEMS = 100_000
"""From this many items on, `serving.index=auto` builds an index."""
WANTED_RECALL = 0.99
SAMPLED_USERS = 512
"""Half of them size the index, and the other half measure it."""
_SIZES = (256, 512, 1024, 2048, 4096, 8192, 16384)


def stored(
    parameters: RankerParameters, items: ItemStatistics, rules: CatalogRules
) -> StoredRanker:
    return StoredRanker(parameters, NightlyRanker(parameters, items, rules).refresh)


def fallback_of(served: StoredRanker, items: ItemStatistics) -> StoredRanker:
    """What sold most lately, under the served run's rules and variety."""
    recent = items.sales[FALLBACK_HALF_LIFE].astype(np.float32)
    places = np.lexsort((-items.users, -recent)).argsort()
    bias = np.where(np.isfinite(served.refresh.bias), -places, -np.inf)
    parameters = RankerParameters(
        run="trending", signals=[], per_family=served.parameters.per_family
    )
    return StoredRanker(
        parameters, Refresh(items.version, {}, bias, served.refresh.is_new, {}, None)
    )


def with_index(bundle: Bundle, sample: RequestBatch) -> tuple[Bundle, float | None]:
    """Add the smallest shortlists that find WANTED_RECALL of the exact lists, if any do.

    Returns:
        The bundle, and the share of the exact lists that it finds for other users, or None if its
        lists stay exact.
    """
    ranker, k = bundle.ranker, max(bundle.k, 10)
    if ranker.is_sparse or len(sample) < 2:
        return bundle, None
    sizing, measuring = (sample.take(np.arange(n, len(sample), 2)) for n in (0, 1))
    trials = ranker.refresh.trials
    of_trials = (trials, fit_scorer(sizing, bundle.items)) if trials and len(trials.pool) else None
    shortlister, exact = (
        Shortlister.build(ranker.scorer(sizing), of_trials),
        _lists(bundle, sizing, k),
    )
    for size in _SIZES:
        refresh = replace(ranker.refresh, shortlister=replace(shortlister, size=size))
        indexed = replace(bundle, served=replace(bundle.served, refresh=refresh))
        if _overlap(_lists(indexed, sizing, k), exact) >= WANTED_RECALL:
            return indexed, _overlap(_lists(indexed, measuring, k), _lists(bundle, measuring, k))
    return bundle, None


def _lists(bundle: Bundle, batch: RequestBatch, k: int) -> NDArray:
    parts = np.array_split(np.arange(len(batch)), -(-len(batch) // MIN_BATCH))
    return np.vstack([bundle.ranker.lists(batch.take(rows), k).items for rows in parts])


def _overlap(found: NDArray, exact: NDArray) -> float:
    is_found = np.array([np.isin(wanted, got) for got, wanted in zip(found, exact, strict=True)])
    return float(is_found[exact != NO_ITEM].mean()) if (exact != NO_ITEM).any() else 1.0
