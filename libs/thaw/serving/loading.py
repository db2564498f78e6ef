"""The published model in this process: a history in, items out. It needs no Spark and no Ray."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from thaw.workspace import Workspace
from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.exposure import Boost, cap_for
from thaw_core.models import stored
from thaw_core.models.catalog import Catalog
from thaw_core.ragged import Ragged
from thaw_core.runs import RUNS
from thaw_core.scorers import DotProduct
from thaw_core.serving import Lister
from thaw_core.topk import Ranker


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
        self._model = stored.load(run, found.get("model"), catalog)
        vectors = self._model.item_vectors().astype(np.float32)
        self._ranker = Ranker(vectors, catalog.is_cold, catalog.launches, DotProduct())
        self._item_of = {name: n for n, name in enumerate(catalog.ids.to_pylist())}
        (published,) = tables.read(found["published"]).to_pylist()
        self._lister, self._offset = Lister(catalog.rows), published["offset"]
        self._level = published["level"] if RUNS[run].blended else 1.0
        self.k: int = published["k"]

    def recommend(
        self,
        history: Sequence[str],
        k: int | None = None,
        *,
        times: Sequence[Any] | None = None,
        seen: Iterable[str] | None = None,
    ) -> list[Recommendation]:
        """The top k after these item ids, oldest first. Ids that the catalog lacks are skipped.

        With `times`, one for each id, the history may be in any order, and events of one moment
        are ordered as the batch job orders them. `seen` items are left out: by default the history.
        """
        k = self.k if k is None else k
        if k < 1:
            raise InputError(f"k cannot be {k}: ask for one item or more.")
        items = self._items(history)
        if times is not None:
            if len(times) != len(history):
                raise InputError("times and history differ in length: give one time for each id.")
            dated = zip(times, map(self._item_of.get, map(str, history)), strict=True)
            items = [item for _, item in sorted({pair for pair in dated if pair[1] is not None})]  # type: ignore[misc]
        had = self._items(seen) if seen is not None else [] if self._split.allow_repeats else items
        left_out, cap = [np.array(had, int)], cap_for(self._level, k)
        k = min(k, len(self._item_of))
        if not items:
            rows = self._lister.fallbacks(left_out, k)[1]
        else:
            latest = np.array(items[-self._split.max_history :])
            query = self._model.query_vectors([""], Ragged.of(latest, np.array([len(latest)])))
            tops = self._ranker.rank(query.astype(np.float32), np.zeros(1, int), left_out, k)
            boost = Boost(self._offset, cap)
            rows = self._lister.lists(tops, boost)[1]
        return [Recommendation(**row) for row in rows.to_pylist()]

    def _items(self, ids: Iterable[str]) -> list[int]:
        if isinstance(ids, str):
            raise InputError(f"{ids!r} is one id: give a list of ids.")
        return [self._item_of[name] for name in map(str, ids) if name in self._item_of]
