"""The published model in this process: a history in, items out. It needs no Spark and no Ray."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from thaw.runtime.workspace import Workspace
from thaw.serving.manifest import Release
from thaw_core.data.arrays import positions_in
from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.ranking.exposure import Boost, cap_for
from thaw_core.ranking.recommendations import RecommendationBuilder
from thaw_core.ranking.scorers import DotProduct
from thaw_core.ranking.topk import Ranker
from thaw_core.settings.runs import RUNS
from thaw_core.store import models


@dataclass(frozen=True)
class Recommendation:
    rank: int
    item_id: str
    score: float
    is_cold: bool
    is_new: bool


class Model:
    """The model and the catalog as they were when lists were last published."""

    def __init__(self, out: str | Path) -> None:
        workspace = Workspace.open(out)
        release = workspace.require_release()
        found = {name: workspace.snapshot(version) for name, version in release.tables.items()}
        run, self._split = release.fit.run, release.fit.settings.split
        texts = tables.read(found["text_vectors"]) if RUNS[run].needs_text_vectors else None
        catalog = Catalog(tables.read(found["catalog"]).sort_by("item"), texts)
        self._model = models.load(run, found.get("model"), catalog)
        vectors = self._model.item_vectors().astype(np.float32)
        self._ranker = Ranker(vectors, catalog.is_cold, catalog.launches, DotProduct())
        self._item_of = {name: n for n, name in enumerate(catalog.ids.to_pylist())}
        (published,) = tables.read(found["published"]).to_pylist()
        self._lister, self._offset = RecommendationBuilder(catalog.rows), published["offset"]
        # Another release's only if a command was killed between its commits.
        behind = workspace.release_behind("fallback") or release
        self._fallback = self._lister if behind == release else _lister_of(workspace, behind)
        self._level = published["level"] if RUNS[run].blended else 1.0
        self.k: int = published["k"]

    def recommend(
        self,
        history: Sequence[str | Sequence[str]],
        k: int | None = None,
        *,
        times: Sequence[Any] | None = None,
        seen: Iterable[str] | None = None,
    ) -> list[Recommendation]:
        """Rank the catalog for a user, as the batch job would.

        Args:
            history: Item ids, oldest first. The items of one order go in a list of their own.
                Ids that the catalog lacks are skipped.
            k: The length of the list. By default that of the published lists.
            times: One for each entry of `history`, which may then be in any order. Entries with
                the same time are one order.
            seen: The ids to leave out. By default the history, or none if repeats are allowed.

        Returns:
            The top k, best first. For a history with no known id, the fallback list.

        Raises:
            InputError: If k is below 1, or the arguments have the wrong shape.
        """
        k = self.k if k is None else k
        if k < 1:
            raise InputError(f"k cannot be {k}: ask for one item or more.")
        history = _listed(history)
        if times is not None and len(times) != len(history):
            raise InputError("times and history differ in length: give one time for each id.")
        events = [
            (time, str(name))
            for time, entry in zip(
                range(len(history)) if times is None else times, history, strict=True
            )
            for name in (entry if _is_order(entry) else [entry])
        ]
        default = [] if self._split.allow_repeats else [name for _, name in events]
        had = default if seen is None else list(map(str, _listed(seen)))
        # Within an order, items are in catalog order: a seeded hash, as in the batch job.
        known = {(time, self._item_of[name]) for time, name in events if name in self._item_of}
        latest = np.array([item for _, item in sorted(known)][-self._split.max_history :])
        cap, k = cap_for(self._level, k), min(k, len(self._item_of))
        if not known:
            left_out = positions_in(had, self._fallback.ids) if had else np.empty(0)
            rows = self._fallback.fallbacks([left_out], k)[1]
        else:
            left_out = np.array([self._item_of[n] for n in had if n in self._item_of], int)
            query = self._model.query_vectors([""], Ragged.of(latest, np.array([len(latest)])))
            tops = self._ranker.rank(query.astype(np.float32), np.zeros(1, int), [left_out], k)
            rows = self._lister.lists(tops, Boost(self._offset, cap))[1]
        return [Recommendation(**row) for row in rows.to_pylist()]


def _lister_of(workspace: Workspace, release: Release) -> RecommendationBuilder:
    return RecommendationBuilder(
        tables.read(workspace.snapshot(release.tables["catalog"])).sort_by("item")
    )


def _listed(ids: Iterable[Any]) -> list[Any]:
    if isinstance(ids, str):
        raise InputError(f"{ids!r} is one id: give a list of ids.")
    return list(ids)


def _is_order(entry: object) -> bool:
    return isinstance(entry, Iterable) and not isinstance(entry, str | bytes)
