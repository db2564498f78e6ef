"""Put a list together, slot by slot: pins, trials and scores, within caps and variety.

A slot depends only on those before it, so the top 10 is the start of the top 50.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from math import floor

import numpy as np
from numpy.typing import NDArray

from thaw_core.nightly.exposure import ExposurePolicy
from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.rules import CatalogRules
from thaw_core.nightly.scoring import Scores
from thaw_core.ranking.topk import NO_ITEM, TopK, top_k_of

FAMILY_SLOTS = 10
"""A family's allowance grows by its limit after every so many slots."""
_REFILL = 32
_LEADING_PARTS = 16
"""A refill first searches only the best of so many parts of the scores."""


class Placed(IntEnum):
    BY_SCORE, AS_TRIAL, AS_PIN = range(3)


@dataclass(frozen=True)
class Lists(TopK):
    """An item that was moved up has the next one's score, so that scores fall along a list."""

    placed: NDArray[np.int8]

    @classmethod
    def by_score(cls, top: TopK) -> "Lists":
        return cls(top.items, top.scores, np.zeros(top.items.shape, np.int8))

    def put(self, rows: NDArray, top: TopK) -> None:
        super().put(rows, top)
        self.placed[rows] = top.placed if isinstance(top, Lists) else Placed.BY_SCORE


class Candidates:
    """A batch's scores and trials, from which its lists follow under any policy.

    Args:
        scores: Of every item that may be listed, or of a shortlist.
        picks: [requests, any]: the items to try, best first. All must be in `scores`.
        is_new: [catalog]
        phases: In [0, 1). It shifts a request's slots, so that a share holds on average.
        families: [catalog]: each item's family, or -1. Only a limit on families reads it.
    """

    def __init__(
        self,
        batch: RequestBatch,
        scores: Scores,
        picks: NDArray,
        is_new: NDArray[np.bool_],
        phases: NDArray,
        rules: CatalogRules | None = None,
        families: NDArray | None = None,
    ) -> None:
        self.batch, self.scores, self.picks, self.is_new = batch, scores, picks, is_new
        self.phases, self.rules, self.families = phases, rules, families
        self._tops: dict[tuple[int, bool | None], TopK] = {}
        self._leaders: dict[int, NDArray] = {}

    def leaders(self, row: int) -> NDArray:
        """The places of a request's best scores. Every other score is lower than all of these."""
        if row not in self._leaders:
            values = self.scores.values[row]
            place = len(values) // _LEADING_PARTS + 1
            self._leaders[row] = np.flatnonzero(values > np.partition(values, -place)[-place])
        return self._leaders[row]

    def top(self, depth: int, is_new: bool | None) -> TopK:
        """By score: of all items, of the new ones, or of the others."""
        if (depth, is_new) not in self._tops:
            among = None if is_new is None else self.is_new == is_new
            self._tops[depth, is_new] = self.scores.top(depth, among)
        return self._tops[depth, is_new]

    def lists(self, policy: ExposurePolicy, per_family: int, k: int) -> Lists:
        """Each request's list of k. `per_family` is the limit on a family, or 0 for none."""
        has_rules = self.rules is not None and (self.rules.caps.size or self.rules.pins.size)
        if policy == ExposurePolicy() and not per_family and not has_rules:
            return Lists.by_score(self.top(k, None))
        lists = Lists.by_score(TopK.empty(len(self.batch), k))
        for row in range(len(self.batch)):
            items, scores, placed = _Assembly(self, row, policy, per_family, k).fill()
            end = len(items)
            lists.items[row, :end], lists.scores[row, :end] = items, scores
            lists.placed[row, :end] = placed
        lists.scores[:] = np.maximum.accumulate(lists.scores[:, ::-1], axis=1)[:, ::-1]
        return lists


class _Queue:
    """A request's items by falling score. When the best few are used up, it fetches more."""

    def __init__(self, top: TopK, row: int, refill: Callable[[], TopK]) -> None:
        self._refill, self._is_refilled = refill, False
        self._hold(top, row)

    def _hold(self, top: TopK, row: int) -> None:
        self._scores = dict(zip(top.items[row].tolist(), top.scores[row].tolist(), strict=True))
        self._has_all = self._scores.pop(NO_ITEM, None) is not None

    def best(self, admits: Callable[[int], bool]) -> tuple[float, int] | None:
        """Minus the score of the best item that is admitted, and the item."""
        while True:
            for item, score in self._scores.items():
                if admits(item):
                    return -score, item
            if self._has_all:
                return None
            self._hold(self._refill(), 0)
            self._is_refilled = True

    def remove(self, item: int) -> None:
        self._scores.pop(item, None)

    def reopen(self) -> None:
        """More is admitted now than when it was refilled."""
        if self._is_refilled:
            self._scores, self._has_all = {}, False


class _Assembly:
    """One request's list, as it is filled."""

    def __init__(
        self, candidates: Candidates, row: int, policy: ExposurePolicy, per_family: int, k: int
    ) -> None:
        self.candidates, self.row, self.policy, self.k = candidates, row, policy, k
        self.is_limited = policy.is_limited
        self.per_family, self.allowance = per_family, per_family or k
        families, rules = candidates.families, candidates.rules
        self.families = families.data if per_family and families is not None else None
        self.capped = rules if rules is not None and rules.caps.size else None
        self.reorders = candidates.batch.requests[row].bought[0].astype(int)
        self.is_reorder = set(self.reorders.tolist()).__contains__
        self.taken: set[int] = set()
        self.in_family: dict[int, int] = {}
        self.in_group: dict[int, int] = {}
        self.phase = float(candidates.phases[row])
        self.picks = [item for item in candidates.picks[row, ::-1].tolist() if item != NO_ITEM]
        self.trials = self.new_count = 0
        self.trial_slot = self._slot_of_trial(0)
        self.queues = [
            _Queue(candidates.top(k + _REFILL, is_new), row, partial(self._best, is_new))
            for is_new in ((False, True) if policy.is_limited else (None,))
        ]

    def fill(self) -> tuple[list[int], list[float], list[int]]:
        """The items, their scores, and how each was placed."""
        pins, items, scores, placed = self._reserve_pins(), list[int](), [], []
        for slot in range(self.k):
            if self.families is not None and slot and slot % FAMILY_SLOTS == 0:
                self._allow(self.allowance + self.per_family)
            found = None if pins and pins[-1][1] <= slot else self._choose(slot)
            if found:
                item, score, how = found
                self._take(item)
            elif pins:
                item, how = pins.pop()[0], Placed.AS_PIN
                score = self.candidates.scores.of(self.row, item)
            else:
                break
            items.append(item)
            scores.append(score)
            placed.append(how)
        return items, scores, placed

    def _reserve_pins(self) -> list[tuple[int, int]]:
        """Count the pins first, so that no cap is used up before their slots. The last is first."""
        rules, pins = self.candidates.rules, []
        for item, slot in rules.pins.T.tolist() if rules is not None else ():
            if self.candidates.scores.of(self.row, item) > -np.inf and self._is_within_caps(item):
                self._take(item)
                pins.append((item, slot))
        return pins[::-1]

    def _choose(self, slot: int) -> tuple[int, float, int] | None:
        found = self._within_share(slot) if self.is_limited else self._with_trials(slot)
        if found is None and self.allowance < self.k + len(self.taken):
            self._allow(self.k + len(self.taken) + 2**20)  # a full list comes before a varied one
            return self._choose(slot)
        return found

    def _with_trials(self, slot: int) -> tuple[int, float, int] | None:
        if slot >= self.trial_slot:
            self.trials += 1
            self.trial_slot = self._slot_of_trial(slot)
            while self.picks:
                # One that is in the list already has had its trial, and displaces nothing.
                if (pick := self.picks.pop()) in self.taken:
                    break
                if self._admits(pick):
                    return self._as_trial(pick)
        best = self.queues[0].best(self._admits)
        return best and (best[1], -best[0], Placed.BY_SCORE)

    def _slot_of_trial(self, after: int) -> int:
        """Trials are evenly spaced, and never take the first slot."""
        if not self.policy.level:
            return self.k
        return max(after + 1, -floor((self.phase - self.trials - 1) / self.policy.level) - 1)

    def _within_share(self, slot: int) -> tuple[int, float, int] | None:
        has_room = self.new_count < floor(self.policy.max_share * (slot + 1) + self.phase)
        best = self.queues[0].best(self._admits)
        new = self.queues[1].best(self._admits) if has_room or not best else None
        if new and (not best or new < best):
            best = new
        elif has_room and self.policy.is_exact:
            for pick in filter(self._admits, reversed(self.picks)):
                return self._as_trial(pick)
        return best and (best[1], -best[0], Placed.BY_SCORE)

    def _as_trial(self, item: int) -> tuple[int, float, int]:
        return item, self.candidates.scores.of(self.row, item), Placed.AS_TRIAL

    def _admits(self, item: int) -> bool:
        if self.families is not None:
            is_full = self.in_family.get(self.families[item], 0) >= self.allowance
            if is_full and not self.is_reorder(item):
                return False
        return self._is_within_caps(item) if self.capped else item not in self.taken

    def _is_within_caps(self, item: int) -> bool:
        if item in self.taken:
            return False
        if (rules := self.capped) is None:
            return True
        return all(self.in_group.get(n, 0) < rules.caps[n] for n in _groups_of(rules, item))

    def _take(self, item: int) -> None:
        self.taken.add(item)
        for queue in self.queues:
            queue.remove(item)
        if self.is_limited:
            self.new_count += bool(self.candidates.is_new[item])
        if self.families is not None and (family := self.families[item]) >= 0:
            self.in_family[family] = self.in_family.get(family, 0) + 1
        for group in _groups_of(self.capped, item) if self.capped else ():
            self.in_group[group] = self.in_group.get(group, 0) + 1

    def _allow(self, allowance: int) -> None:
        self.allowance = allowance
        for queue in self.queues:
            queue.reopen()

    def _best(self, is_new: bool | None) -> TopK:
        """The best items that `_admits`, found for many items at once."""
        top = self._best_among(self.candidates.leaders(self.row), is_new)
        return top if top.items[0, -1] != NO_ITEM else self._best_among(slice(None), is_new)

    def _best_among(self, places: NDArray | slice, is_new: bool | None) -> TopK:
        candidates, scores = self.candidates, self.candidates.scores
        items, values = scores.columns[self.row][places], scores.values[self.row][places]
        is_barred = np.zeros(len(items), bool)
        if is_new is not None:
            is_barred |= candidates.is_new[items] != is_new
        if self.families is not None:
            full = [family for family, count in self.in_family.items() if count >= self.allowance]
            in_full = np.isin(np.asarray(self.families)[items], full)
            in_full[_places_of(self.reorders, items)] = False
            is_barred |= in_full
        is_barred[_places_of(np.fromiter(self.taken, int), items)] = True
        if rules := self.capped:
            is_full = np.zeros(len(rules.caps), bool)
            is_full[[n for n, count in self.in_group.items() if count >= rules.caps[n]]] = True
            is_barred |= rules.groups[items] @ is_full
        return top_k_of(np.where(is_barred, -np.inf, values)[None], items, _REFILL)


def _places_of(wanted: NDArray, items: NDArray) -> NDArray:
    """Where some items first occur among ascending ones."""
    places = np.searchsorted(items, wanted.astype(items.dtype))
    is_inside = places < len(items)
    return places[is_inside][items[places[is_inside]] == wanted[is_inside]]


def _groups_of(rules: CatalogRules, item: int) -> list[int]:
    ends = rules.groups.indptr
    return rules.groups.indices[ends[item] : ends[item + 1]].tolist()
