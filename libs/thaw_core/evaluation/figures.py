"""From each run's sums to the tables of recall and NDCG, with their intervals."""

from collections.abc import Mapping, Sequence
from itertools import permutations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.schemas import BREAKDOWN, COMPARISONS, METRICS
from thaw_core.evaluation.bootstrap import Bootstrap, Estimate
from thaw_core.evaluation.sums import FALLBACKS, GAIN_UNIT, GAINS, GROUPS, HITS, QUERIES, RunSums
from thaw_core.settings import CUTOFFS


def metric_tables(
    sums: Mapping[str, RunSums],
    runs: Sequence[str],
    cold_items: int,
    seed: int,
    hits_among_cold: Mapping[str, NDArray],
) -> tuple[pa.Table, pa.Table]:
    """The `metrics` and `comparisons` tables. A run or group with no query has no row.

    `hits_among_cold` has, for some runs, the hits at each cutoff in lists of cold items alone.
    """
    buckets = np.unique(np.concatenate([[], *(each.by_bucket.keys for each in sums.values())]))
    if not len(buckets):
        return METRICS.empty_table(), COMPARISONS.empty_table()
    bootstrap, metrics, recalls = Bootstrap(len(buckets), seed), [], {}
    for run in (run for run in runs if run in sums):
        found = sums[run].by_bucket
        totals = np.zeros((len(buckets), *found.sums.shape[1:]), np.int64)
        totals[np.searchsorted(buckets, found.keys)] = found.sums
        for group, measures in zip(GROUPS, totals.transpose(1, 2, 0), strict=True):
            if not (queries := measures[QUERIES].sum()):
                continue
            scores = np.vstack([measures[HITS], measures[GAINS] / GAIN_UNIT])
            means = bootstrap.means(scores, measures[QUERIES])
            among_cold = hits_among_cold.get(run) if group == "cold" else None
            for n, k in enumerate(CUTOFFS):
                recalls[run, group, k] = means[n]
                metrics.append(
                    {"run": run, "group": group, "k": k, "queries": queries}
                    | _columns(means[n], "recall", "low", "high")
                    | _columns(means[len(CUTOFFS) + n], "ndcg", "ndcg_low", "ndcg_high")
                    | {"recall_among_cold": None if among_cold is None else among_cold[n] / queries}
                    | {"fallback_share": measures[FALLBACKS].sum() / queries}
                    | _exposure(sums[run], n, cold_items)
                )
    return pa.Table.from_pylist(metrics, METRICS), _comparisons(recalls, runs)


def breakdown_table(sums: Mapping[str, RunSums]) -> pa.Table:
    """A replay's recall by the weeks since the cut, and by the item's sales in powers of two."""
    rows = [
        {"run": run, "by": by, "value": value, "k": k}
        | {"queries": measures[QUERIES], "recall": hits / measures[QUERIES]}
        for run in sorted(sums)
        for by, found in sums[run].breakdowns.items()
        for value, measures in zip(found.keys, found.sums, strict=True)
        for k, hits in zip(CUTOFFS, measures[HITS], strict=True)
    ]
    return pa.Table.from_pylist(rows, BREAKDOWN)


def _exposure(sums: RunSums, cutoff: int, cold_items: int) -> dict[str, float | None]:
    """The share of slots that is cold, and of cold items that is shown."""
    slots, shown = sums.slots[cutoff], np.bitwise_count(sums.shown[cutoff]).sum()
    return {
        "cold_slot_share": sums.cold_slots[cutoff] / slots if slots else None,
        "cold_catalog_share": shown / cold_items if cold_items else None,
    }


def _comparisons(recalls: dict[tuple[str, str, int], Estimate], runs: Sequence[str]) -> pa.Table:
    rows = [
        {"run": run, "baseline": baseline, "group": group, "k": k}
        | _columns(
            recalls[run, group, k] - recalls[baseline, group, k], "difference", "low", "high"
        )
        for run, baseline in permutations(runs, 2)
        for group in GROUPS
        for k in CUTOFFS
        if (run, group, k) in recalls and (baseline, group, k) in recalls
    ]
    return pa.Table.from_pylist(rows, COMPARISONS)


def _columns(estimate: Estimate, *names: str) -> dict[str, float]:
    return dict(zip(names, (estimate.value, *estimate.interval), strict=True))
