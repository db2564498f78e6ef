"""All that a release needs to make lists. The nightly job and `thaw.load` map the same files."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from thaw_core.data.hashing import seed_of
from thaw_core.data.ragged import Ragged
from thaw_core.data.strings import Strings
from thaw_core.nightly.history import History, Request, RequestBatch
from thaw_core.nightly.items import ItemStatistics
from thaw_core.nightly.lists import Lists
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.ranker import NightlyRanker, Refresh
from thaw_core.nightly.reasons import Reasons, explain
from thaw_core.nightly.rules import CatalogRules, UserValues
from thaw_core.nightly.scoring import BatchScorer
from thaw_core.nightly.signals import Reason
from thaw_core.ranking.topk import NO_ITEM, TopK, top_k_of
from thaw_core.settings import LIST_LENGTH

FALLBACK_HALF_LIFE = 14
BUNDLE, SHARD, QUERY_ENCODER = "bundle", "users-", "query-encoder.onnx"
"""The names of the files in a bundle's folder start with these."""


@dataclass(frozen=True)
class StoredRanker:
    parameters: RankerParameters
    refresh: Refresh


@dataclass(frozen=True)
class Holdout:
    """The users who get a baseline's list."""

    share: float
    seed: int
    ranker: StoredRanker

    def has(self, user: str) -> bool:
        """It depends on the id and the seed alone, and a larger share only adds users."""
        return seed_of("holdout", self.seed, user) < self.share * 2**60


@dataclass(frozen=True)
class Answers:
    """A list for each request."""

    lists: Lists
    reasons: Reasons

    def put(self, rows: NDArray, other: "Answers") -> None:
        self.lists.put(rows, other.lists)
        self.reasons.codes[rows], self.reasons.items[rows] = (
            other.reasons.codes,
            other.reasons.items,
        )


@dataclass(frozen=True)
class Bundle:
    release: str
    k: int
    max_history: int
    """How many of a history's latest events the model reads."""
    items: ItemStatistics
    rules: CatalogRules
    families: NDArray[np.int32]
    served: StoredRanker
    fallback: StoredRanker
    """For users with no history. Its bias is minus each item's place by recent sales."""
    holdout: Holdout | None

    def ranker_of(self, stored: StoredRanker) -> NightlyRanker:
        return NightlyRanker(
            stored.parameters, self.items, self.rules, self.families, stored.refresh
        )

    @cached_property
    def ranker(self) -> NightlyRanker:
        return self.ranker_of(self.served)

    @property
    def allow_repeats(self) -> bool:
        return self.served.parameters.allow_repeats

    def is_holdout(self, user: str | None) -> bool:
        return bool(self.holdout and user is not None and self.holdout.has(user))

    def answer(self, batch: RequestBatch, is_holdout: NDArray[np.bool_], k: int) -> Answers:
        """Each request's list of k: the served run's, the hold-out's or the fallback."""
        lists, has_history = Lists.by_score(TopK.empty(len(batch), k)), batch.recent.lengths > 0
        answers = Answers(lists, Reasons.all(Reason.TRENDING, lists))
        if len(rows := np.flatnonzero(~has_history)):
            answers.put(rows, self._fall_back(batch.take(rows), k))
        if len(rows := np.flatnonzero(has_history & ~is_holdout)):
            answers.put(rows, self.explained(self.ranker, batch.take(rows), k))
        if self.holdout and len(rows := np.flatnonzero(has_history & is_holdout)):
            answers.put(
                rows, self.explained(self.ranker_of(self.holdout.ranker), batch.take(rows), k)
            )
        return answers

    def explained(self, ranker: NightlyRanker, batch: RequestBatch, k: int) -> Answers:
        # An index was sized for lists of the published length.
        lists = ranker.lists(batch, k, is_exact=k > max(self.k, LIST_LENGTH))
        return Answers(lists, explain(ranker, batch, lists))

    def ordered(self, batch: RequestBatch, is_holdout: bool, items: NDArray[np.int32]) -> Answers:
        """One request's order of some ascending items, by their scores alone."""
        if not len(batch.recent.values):
            sales = self.items.sales[FALLBACK_HALF_LIFE][items].astype(np.float32)
            lists = Lists.by_score(top_k_of(sales[None], items, len(items)))
            return Answers(lists, Reasons.all(Reason.TRENDING, lists))
        ranker = self.ranker_of(self.holdout.ranker) if self.holdout and is_holdout else self.ranker
        personal = BatchScorer(
            ranker.terms, batch, self.items, np.broadcast_to(0.0, batch.catalog_size)
        )
        scores = sum((bias[items] for bias in ranker.refresh.biases.values()), personal.sums(items))
        lists = Lists.by_score(top_k_of(scores.astype(np.float32), items, len(items)))
        return Answers(lists, explain(ranker, batch, lists))

    def _fall_back(self, batch: RequestBatch, k: int) -> Answers:
        lists = self.ranker_of(self.fallback).lists(batch, k)
        sales = np.where(
            lists.items == NO_ITEM, -np.inf, self.items.sales[FALLBACK_HALF_LIFE][lists.items]
        )
        lists.scores[:] = np.maximum.accumulate(sales[:, ::-1], axis=1)[:, ::-1]
        return Answers(lists, Reasons.all(Reason.TRENDING, lists))


@dataclass(frozen=True)
class HistoryShard:
    """Some users' histories, as of a release."""

    ids: Strings
    items: Ragged
    times: Ragged
    seen: Ragged
    vectors: NDArray[np.float32]
    """The model's query vectors. With no model they have no columns."""
    cells: Strings
    """Each user's `UserValues`, as JSON."""

    def values(self, row: int) -> UserValues:
        return tuple(map(tuple, json.loads(self.cells[row])))

    def request(self, row: int, bundle: Bundle, time: int) -> Request:
        history = History(bundle.allow_repeats)
        history.extend(*(each[row].tolist() for each in (self.items, self.times, self.seen)))
        return history.request(time, bundle.rules.allowed_for(self.values(row)))

    def batch(self, rows: NDArray, bundle: Bundle, time: int) -> RequestBatch:
        requests = [self.request(row, bundle, time) for row in rows.tolist()]
        return RequestBatch(requests, self.vectors[rows], bundle.items.features.size)
