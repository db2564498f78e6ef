"""The published model in this process: a history in, items out. It needs no engine and no torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from thaw.serving import arguments
from thaw.serving.arguments import Filter, Orders
from thaw.serving.opening import open_releases
from thaw_core.errors import InputError
from thaw_core.nightly.bundle import Answers, Bundle, HistoryShard
from thaw_core.nightly.history import History, RequestBatch
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.reasons import REASONS
from thaw_core.nightly.rules import Mask
from thaw_core.ranking.topk import NO_ITEM


@dataclass(frozen=True)
class Recommendation:
    """One slot of a list, as a row of `recommendations` has it.

    Attributes:
        rank: Its place, from 1.
        item_id: The item.
        score: Scores fall along a list, and mean nothing from one list to another.
        is_cold: Whether the item had no event when the lists were published.
        is_new: Whether it was new then, by `serving.new_days` and `serving.new_events`.
        reason: `bought before`, `like`, `trending`, `popular`, `new` or `pinned`.
        reason_item: For `like`, the id of the history's item that it is most due to.
        release: The id of the release.
        is_holdout: Whether the user is in the hold-out.
    """

    rank: int
    item_id: str
    score: float
    is_cold: bool
    is_new: bool
    reason: str
    reason_item: str | None
    release: str
    is_holdout: bool


class Model:
    """The model, the catalog and the item statistics as they were when lists were last published.

    Many threads may call one model at once.

    Attributes:
        k: The length of the published lists.
        release: The id of the release, as in its rows.
    """

    def __init__(self, out: str | Path) -> None:
        self._release, self._behind_fallback = open_releases(out)
        self._bundle = self._release.bundle
        self.k: int = self._bundle.k
        self.release: str = self._bundle.release

    def recommend(
        self,
        history: Orders,
        k: int | None = None,
        *,
        times: Sequence[Any] | None = None,
        seen: Iterable[str] | None = None,
        now: datetime | str | None = None,
        user: str | None = None,
        keep: Filter | None = None,
        drop: Filter | None = None,
        among: Iterable[str] | None = None,
    ) -> list[Recommendation]:
        """Rank the catalog for a history, as the batch job would, under the release's rules.

        Args:
            history: Item ids, oldest first. The items of one order go in a list of their own.
                Ids that the catalog lacks are skipped.
            k: The length of the list. By default that of the published lists.
            times: One for each entry of `history`, which may then be in any order. Entries with
                the same time are one order.
            seen: The ids to leave out. By default the history, or none if repeats are allowed.
            now: Items that launch after this time are not listed. By default the present, or the
                `serving.now` of the last publication if it had one. With no time zone it is UTC.
            user: Whose history it is, for the hold-out and for rules on the users' columns.
            keep: For this call, only the items that have one of the values in each of these
                columns of the catalog, as in `{"brand": ["Acme", "Bolt"]}`.
            drop: For this call, none of the items that have one of these values.
            among: For this call, only the items with these ids.

        Returns:
            The top k, best first. For a history with no known id, the fallback list.

        Raises:
            InputError: If k is below 1, a column is unknown, or an argument has the wrong shape.
        """
        events = arguments.events_of(history, times)
        default = [] if self._bundle.allow_repeats else [name for _, name in events]
        had = default if seen is None else arguments.ids_of(seen)
        bundle, batch = self._bundle, self._from_events(self._bundle, events, had, now, user)
        if not len(batch.recent.values):
            bundle = self._behind_fallback.bundle
            batch = self._from_events(bundle, [], had, now, user)
        return self._answer(bundle, batch, user, k, arguments.masks_of(bundle, keep, drop, among))

    def for_user(
        self,
        user: str,
        k: int | None = None,
        *,
        now: datetime | str | None = None,
        keep: Filter | None = None,
        drop: Filter | None = None,
        among: Iterable[str] | None = None,
    ) -> list[Recommendation]:
        """Rank the catalog for a user's history as of the release. This is their published list.

        Args:
            user: The user's id.
            k: As for `recommend`.
            now: As for `recommend`.
            keep: As for `recommend`.
            drop: As for `recommend`.
            among: As for `recommend`.

        Returns:
            The top k, best first. For an unknown user, the fallback list.

        Raises:
            InputError: As for `recommend`, or if a version before 0.6 published the lists.
        """
        masks = arguments.masks_of(self._bundle, keep, drop, among)
        return self._answer(self._bundle, self._from_user(user, now), user, k, masks)

    def similar(
        self,
        item: str,
        k: int | None = None,
        *,
        now: datetime | str | None = None,
        user: str | None = None,
        keep: Filter | None = None,
        drop: Filter | None = None,
        among: Iterable[str] | None = None,
    ) -> list[Recommendation]:
        """List more items like this one, by its text and by who bought it.

        Sales and age do not count, and nothing is pinned or tried. Other rules and variety hold.

        Args:
            item: The item's id.
            k: As for `recommend`.
            now: As for `recommend`.
            user: Who is looking, for rules on the users' columns.
            keep: As for `recommend`.
            drop: As for `recommend`.
            among: As for `recommend`.

        Returns:
            The top k, best first. For an unknown item, none.

        Raises:
            InputError: As for `recommend`.
        """
        bundle, length = self._bundle, self._length(k)
        masks = arguments.masks_of(bundle, keep, drop, among)
        batch = self._from_events(bundle, [(0, str(item))], [str(item)], now, user)
        if not len(batch.recent.values):
            return []
        return _slots(
            bundle, bundle.explained(self._likeness, _within(batch, masks), length), False
        )

    def rank(
        self,
        items: Iterable[str],
        history: Orders | None = None,
        *,
        times: Sequence[Any] | None = None,
        user: str | None = None,
    ) -> list[Recommendation]:
        """Order some items by their scores alone, such as those of a search or a category page.

        No rule applies, and what the user has seen or cannot buy stays. To have both, call
        `recommend` or `for_user` with `among`.

        Args:
            items: The ids to order.
            history: As for `recommend`. By default that of `user`, as of the release.
            times: As for `recommend`.
            user: The user's id.

        Returns:
            Each item once, best first. Ids that the catalog lacks are left out.

        Raises:
            InputError: If an argument has the wrong shape.
        """
        bundle = self._bundle
        if history is None and user is not None:
            batch = self._from_user(user, None)
        else:
            events = arguments.events_of([] if history is None else history, times)
            batch = self._from_events(bundle, events, [], None, user)
        columns = np.unique(arguments.positions_of(bundle, arguments.ids_of(items))).astype(
            np.int32
        )
        is_holdout = bundle.is_holdout(user)
        return (
            _slots(bundle, bundle.ordered(batch, is_holdout, columns), is_holdout)
            if len(columns)
            else []
        )

    @cached_property
    def _likeness(self) -> NightlyRanker:
        return self._bundle.ranker.of_likeness()

    def _length(self, k: int | None) -> int:
        if k is not None and k < 1:
            raise InputError(f"k cannot be {k}: ask for one item or more.")
        return min(k or self.k, self._bundle.items.features.size)

    def _micros(self, now: datetime | str | None) -> int:
        return arguments.micros_of(self._release.now or datetime.now(UTC) if now is None else now)

    def _find(self, user: str | None) -> tuple[HistoryShard, int] | None:
        for shard in self._release.shards or () if user is not None else ():
            if (row := shard.ids.find(str(user))) >= 0:
                return shard, row
        return None

    def _from_user(self, user: str, now: datetime | str | None) -> RequestBatch:
        if self._release.shards is None:
            raise InputError("These lists are from before users were kept: run thaw refresh first.")
        if found := self._find(user):
            return found[0].batch(np.array([found[1]]), self._bundle, self._micros(now))
        return self._from_events(self._bundle, [], [], now, None)

    def _from_events(
        self,
        bundle: Bundle,
        events: list[tuple[Any, str]],
        seen: list[str],
        now: datetime | str | None,
        user: str | None,
    ) -> RequestBatch:
        item_of = {
            name: bundle.items.features.ids.find(name) for name in {*seen, *(n for _, n in events)}
        }
        # Within an order, items are in catalog order: a seeded hash, as in the batch job.
        known = sorted({(time, item_of[name]) for time, name in events if item_of[name] >= 0})
        history, items, vectors = History(bundle.allow_repeats), [item for _, item in known], None
        history.extend(
            items, (time for time, _ in known), (item_of[n] for n in seen if item_of[n] >= 0)
        )
        if items and (encode := self._release.encoder):
            vectors = encode(np.array(items[-bundle.max_history :]))[None].astype(np.float32)
        found = self._find(user)
        allowed = bundle.rules.allowed_for(found[0].values(found[1]) if found else ())
        return RequestBatch(
            [history.request(self._micros(now), allowed)], vectors, bundle.items.features.size
        )

    def _answer(
        self,
        bundle: Bundle,
        batch: RequestBatch,
        user: str | None,
        k: int | None,
        masks: list[Mask],
    ) -> list[Recommendation]:
        is_holdout = bundle.is_holdout(None if user is None else str(user))
        answers = bundle.answer(_within(batch, masks), np.array([is_holdout]), self._length(k))
        return _slots(bundle, answers, is_holdout)


def _within(batch: RequestBatch, masks: list[Mask]) -> RequestBatch:
    (request,) = batch.requests
    if not masks:
        return batch
    allowed = np.logical_and.reduce(masks if request.allowed is None else [*masks, request.allowed])
    return replace(batch, requests=[request._replace(allowed=allowed)])


def _slots(bundle: Bundle, answers: Answers, is_holdout: bool) -> list[Recommendation]:
    ids, lists, reasons = bundle.items.features.ids, answers.lists, answers.reasons
    columns = (
        each[0].tolist() for each in (lists.items, lists.scores, reasons.codes, reasons.items)
    )
    return [
        Recommendation(
            rank=rank,
            item_id=ids[item],
            score=score,
            is_cold=bool(bundle.items.users[item] == 0),
            is_new=bool(bundle.served.refresh.is_new[item]),
            reason=str(REASONS[code]),
            reason_item=None if liked == NO_ITEM else ids[liked],
            release=bundle.release,
            is_holdout=is_holdout,
        )
        for rank, (item, score, code, liked) in enumerate(zip(*columns, strict=True), start=1)
        if item != NO_ITEM
    ]


def load(out: str | Path) -> Model:
    """Load the model behind the published lists, to recommend in this process with no engine.

    Args:
        out: The output folder of `recommend`.

    Returns:
        The model, with the catalog as it was when the lists were last published.

    Raises:
        InputError: If `out` has no model for serving.
    """
    return Model(out)
