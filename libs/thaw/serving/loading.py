"""The published model in this process: a history in, items out. It needs no Spark and no Ray."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thaw.runtime.workspace import Workspace
from thaw.serving.rankers import load_ranker
from thaw_core.data.arrays import positions_in
from thaw_core.errors import InputError
from thaw_core.nightly.history import History


@dataclass(frozen=True)
class Recommendation:
    """One slot of a list.

    Attributes:
        rank: Its place, from 1.
        item_id: The item.
        score: Scores fall along a list, and mean nothing from one list to another.
        is_cold: Whether the item had no event when the lists were published.
        is_new: Whether it was new then, by `serving.new_days` and `serving.new_events`.
    """

    rank: int
    item_id: str
    score: float
    is_cold: bool
    is_new: bool


class Model:
    """The model, the catalog and the item statistics as they were when lists were last published.

    Attributes:
        k: The length of the published lists.
    """

    def __init__(self, out: str | Path) -> None:
        workspace = Workspace.open(out)
        release = workspace.require_release()
        self._ranker, self._now = load_ranker(workspace, release), release.now
        self._allow_repeats = release.fit.settings.split.allow_repeats
        self._item_of = {name: n for n, name in enumerate(self._ranker.builder.ids.to_pylist())}
        # Another release's only if a command was killed between its commits.
        behind = workspace.release_behind("fallback") or release
        self._fallback = self._ranker if behind == release else load_ranker(workspace, behind)
        self.k: int = self._ranker.k

    def recommend(
        self,
        history: Sequence[str | Sequence[str]],
        k: int | None = None,
        *,
        times: Sequence[Any] | None = None,
        seen: Iterable[str] | None = None,
        now: datetime | str | None = None,
    ) -> list[Recommendation]:
        """Rank the catalog for a user, as the batch job would.

        Args:
            history: Item ids, oldest first. The items of one order go in a list of their own.
                Ids that the catalog lacks are skipped.
            k: The length of the list. By default that of the published lists.
            times: One for each entry of `history`, which may then be in any order. Entries with
                the same time are one order.
            seen: The ids to leave out. By default the history, or none if repeats are allowed.
            now: Items that launch after this time are not listed. By default the present, or the
                `serving.now` of the last publication if it had one. With no time zone it is UTC.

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
        default = [] if self._allow_repeats else [name for _, name in events]
        had = default if seen is None else list(map(str, _listed(seen)))
        # Within an order, items are in catalog order: a seeded hash, as in the batch job.
        known = {(time, self._item_of[name]) for time, name in events if name in self._item_of}
        micros, k = (
            _as_micros(self._now or datetime.now(UTC) if now is None else now),
            min(k, len(self._item_of)),
        )
        if not known:
            builder = self._fallback.builder
            left_out = positions_in(had, builder.ids) if had else np.empty(0)
            rows = builder.rows(builder.fallbacks([left_out], k, self._fallback.launches > micros))[
                1
            ]
        else:
            order_times, items = zip(*sorted(known), strict=True)
            user = History(self._allow_repeats)
            user.extend(items, order_times, (self._item_of[n] for n in had if n in self._item_of))
            rows = self._ranker.builder.rows(
                self._ranker.top_k(np.array(items), user.request(micros), k)
            )[1]
        return [Recommendation(**row) for row in rows.to_pylist()]


def _as_micros(now: datetime | str) -> int:
    try:
        if not isinstance(now, int | float) and not pd.isna(time := pd.Timestamp(now)):
            return int(time.as_unit("us").asm8.view(np.int64))
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"now cannot be {now!r}: give a datetime, or text such as '2025-01-31T09:00Z'."
    )


def _listed(ids: Iterable[Any]) -> list[Any]:
    if isinstance(ids, str):
        raise InputError(f"{ids!r} is one id: give a list of ids.")
    return list(ids)


def _is_order(entry: object) -> bool:
    return isinstance(entry, Iterable) and not isinstance(entry, str | bytes)
