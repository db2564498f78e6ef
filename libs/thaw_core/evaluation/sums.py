"""The sums behind a run's figures. They are integers, so they add up the same in any order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from thaw_core.data.ragged import Ragged
from thaw_core.evaluation.metrics import discounts, hits_at, ranks_in
from thaw_core.settings import CUTOFFS

ESTABLISHED_SALES = 10
GROUPS = ("cold", "warm", "all", "unsold", "early", "established")
"""Only a replay's queries have `sales`, and so fall into the last three."""
GAIN_UNIT = 2**30
"""NDCG is summed in whole numbers of 1 / GAIN_UNIT."""
QUERIES, FALLBACKS = 0, 1
HITS, GAINS = slice(2, 2 + len(CUTOFFS)), slice(2 + len(CUTOFFS), None)
"""The places of the measures that are summed over queries."""


@dataclass(frozen=True)
class KeyedSums:
    """Sums for each distinct key."""

    keys: NDArray[np.int64]
    """Ascending."""
    sums: NDArray[np.int64]
    """[keys, ...]"""

    @classmethod
    def of(cls, keys: NDArray, values: NDArray) -> Self:
        order = np.argsort(keys)
        distinct, starts = np.unique(keys[order], return_index=True)
        return cls(distinct, np.add.reduceat(values[order], starts))

    def __add__(self, other: Self) -> Self:
        return self.of(np.append(self.keys, other.keys), np.concatenate([self.sums, other.sums]))


@dataclass(frozen=True)
class RunSums:
    """Of one run's lists for some users."""

    by_bucket: KeyedSums
    """[buckets of users, GROUPS, measures]"""
    breakdowns: dict[str, KeyedSums]
    """Of a replay: [values, measures], by the item's sales in powers of two and by the week."""
    slots: NDArray[np.int64]
    """For each cutoff, like the next two."""
    cold_slots: NDArray[np.int64]
    shown: NDArray[np.uint8]
    """A bit for each cold item: whether any list has it."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.by_bucket + other.by_bucket,
            {by: sums + other.breakdowns[by] for by, sums in self.breakdowns.items()},
            self.slots + other.slots,
            self.cold_slots + other.cold_slots,
            self.shown | other.shown,
        )


def sums_by_run(
    lists: pa.Table, items: NDArray, queries: pa.Table, is_cold: NDArray[np.bool_]
) -> Iterator[tuple[str, RunSums]]:
    """Score some users' lists against those users' queries.

    Args:
        lists: Each list's `run`, `user_id`, `timestamp` and `is_fallback`.
        items: [lists, K], best first, and padded with negative numbers.
        queries: Each query's `user_id`, `timestamp`, `item` and its user's `bucket`, and for a
            replay its `sales` and `week`.
        is_cold: For each item of the catalog.
    """
    lists = lists.append_column("row", pa.array(np.arange(len(lists))))
    for run in lists["run"].unique().to_pylist():
        own = lists.filter(pc.field("run") == run)
        asked = queries.join(own, ["user_id", "timestamp"], join_type="inner", use_threads=False)
        measures = _measures(asked, items[asked["row"].to_numpy()])
        in_groups = _groups(asked, is_cold)[:, :, None] * measures[:, None, :]
        by_bucket = KeyedSums.of(asked["bucket"].to_numpy(), in_groups)
        breakdowns = {by: KeyedSums.of(keys, measures) for by, keys in _axes(asked).items()}
        yield run, RunSums(by_bucket, breakdowns, *_exposure(items[own["row"].to_numpy()], is_cold))


def _measures(queries: pa.Table, items: NDArray) -> NDArray[np.int64]:
    ones = np.ones(len(queries), np.int64)
    ranks = ranks_in(items, Ragged.of(queries["item"].to_numpy(), ones))
    hits, gains = hits_at(ranks, CUTOFFS), np.rint(GAIN_UNIT * discounts(ranks)).astype(np.int64)
    return np.column_stack([ones, queries["is_fallback"].to_numpy(), hits, hits * gains[:, None]])


def _groups(queries: pa.Table, is_cold: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """[queries, GROUPS]"""
    cold = is_cold[queries["item"].to_numpy()]
    is_replay = "sales" in queries.column_names
    sales = queries["sales"].to_numpy() if is_replay else np.full(len(queries), -1)
    is_established = sales >= ESTABLISHED_SALES
    return np.column_stack(
        [cold, ~cold, cold | ~cold, sales == 0, (sales > 0) & ~is_established, is_established]
    )


def _axes(queries: pa.Table) -> dict[str, NDArray]:
    if "sales" not in queries.column_names:
        return {}
    _, bits = np.frexp(queries["sales"].to_numpy())
    return {"sales": 2 ** bits.astype(np.int64) // 2, "week": queries["week"].to_numpy()}


def _exposure(items: NDArray, is_cold: NDArray[np.bool_]) -> tuple[NDArray, NDArray, NDArray]:
    slots, cold_slots, shown = [], [], []
    for k in CUTOFFS:
        listed = items[:, :k][items[:, :k] >= 0]
        counts = np.bincount(listed, minlength=len(is_cold))[is_cold]
        slots.append(len(listed))
        cold_slots.append(counts.sum())
        shown.append(np.packbits(counts > 0))
    return np.array(slots), np.array(cold_slots), np.array(shown)
