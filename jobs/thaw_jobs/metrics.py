"""Recall and NDCG with their intervals, computed from the very lists that are exported."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from thaw_core.data.schemas import BREAKDOWN, COMPARISONS, METRICS
from thaw_core.evaluation.bootstrap import USER_BUCKETS, Bootstrap, Estimate
from thaw_core.settings import CUTOFFS
from thaw_jobs.timeline import keyed

ESTABLISHED_SALES = 10
_GROUPS = {
    "cold": "is_cold",
    "warm": "~is_cold",
    "all": "queries > 0",
    "unsold": "sales == 0",
    "early": f"0 < sales < {ESTABLISHED_SALES}",
    "established": f"sales >= {ESTABLISHED_SALES}",
}
"""Each group's queries, as a pandas query. Only a replay's queries have `sales`."""
_UNIT = 2**30
"""NDCG is summed in whole numbers of 1 / _UNIT, which add up the same in any order."""


def compute_metrics(
    lists: DataFrame, queries: DataFrame, runs: Sequence[str], cold_items: int, seed: int
) -> tuple[pa.Table, pa.Table]:
    """The `metrics` and `comparisons` tables. A run or group with no query has no row."""
    sums = bucket_sums(lists, queries, seed).toArrow().to_pandas()
    if sums.empty:
        return METRICS.empty_table(), COMPARISONS.empty_table()
    buckets = sorted(set(sums["bucket"]))
    bootstrap, shown = Bootstrap(len(buckets), seed), exposure_by_run(lists, cold_items)
    metrics, recalls = [], {}
    for run, group, rows in _groups(sums, runs, buckets):
        counts = rows["queries"].to_numpy()
        for k in CUTOFFS:
            recall = recalls[run, group, k] = bootstrap.mean(rows[f"hits{k}"].to_numpy(), counts)
            ndcg = bootstrap.mean(rows[f"gain{k}"].to_numpy() / _UNIT, counts)
            among_cold = (
                rows[f"cold_hits{k}"].sum() / counts.sum() if rows["with_best_cold"].any() else None
            )
            metrics.append(
                {"run": run, "group": group, "k": k, "queries": counts.sum()}
                | _columns(recall, "recall", "low", "high")
                | _columns(ndcg, "ndcg", "ndcg_low", "ndcg_high")
                | {"recall_among_cold": among_cold if group == "cold" else None}
                | {"fallback_share": rows["fallbacks"].sum() / counts.sum()}
                | shown[run, k]
            )
    comparisons = [
        {"run": run, "baseline": baseline, "group": group, "k": k}
        | _columns(
            recalls[run, group, k] - recalls[baseline, group, k], "difference", "low", "high"
        )
        for run, baseline in permutations(runs, 2)
        for group in _GROUPS
        for k in CUTOFFS
        if (run, group, k) in recalls and (baseline, group, k) in recalls
    ]
    return pa.Table.from_pylist(metrics, METRICS), pa.Table.from_pylist(comparisons, COMPARISONS)


def bucket_sums(lists: DataFrame, queries: DataFrame, seed: int) -> DataFrame:
    """Hits and gains for each run, group and bucket of users."""
    rank = F.array_position("items", F.col("item_id"))
    cold_rank = F.array_position("best_cold", F.col("item"))
    sums: dict[str, Column] = {"queries": F.count("*"), "fallbacks": F.count_if("is_fallback")}
    sums["with_best_cold"] = F.count("best_cold")
    for k in CUTOFFS:
        gain = F.when(rank.between(1, k), F.round(_UNIT / F.log2(rank + 1)).cast("long"))
        sums[f"hits{k}"] = F.count_if(rank.between(1, k))
        sums[f"gain{k}"] = F.sum(gain.otherwise(0))
        sums[f"cold_hits{k}"] = F.count_if(cold_rank.between(1, k))
    bucket = F.pmod(keyed(seed, "bootstrap", "user_id"), F.lit(USER_BUCKETS)).alias("bucket")
    sales = F.col("sales") if "sales" in queries.columns else F.lit(-1)
    # Each group's least number of sales stands for all of them.
    least = F.when(sales >= ESTABLISHED_SALES, ESTABLISHED_SALES).otherwise(
        F.least(sales, F.lit(1))
    )
    return (
        queries.join(lists, ["user_id", "timestamp"])
        .groupBy("run", "is_cold", least.alias("sales"), bucket)
        .agg(*(total.alias(name) for name, total in sums.items()))
    )


def exposure_by_run(lists: DataFrame, cold_items: int) -> dict[tuple[str, int], dict[str, Any]]:
    """For each run and k: the share of slots that is cold, and of cold items that is shown."""
    top = F.slice("items", 1, F.col("k"))
    tops = lists.withColumn("k", F.explode(F.lit(list(CUTOFFS)))).select(
        "run", "k", F.size(top).alias("slots"), F.array_intersect(top, "cold_items").alias("cold")
    )
    slots = F.when(F.coalesce("pos", F.lit(0)) == 0, F.col("slots"))
    totals = (
        tops.select("run", "k", "slots", F.posexplode_outer("cold"))
        .groupBy("run", "k")
        .agg(F.sum(slots), F.count("col"), F.count_distinct("col"))
    )
    return {
        (run, k): {
            "cold_slot_share": cold / slots if slots else None,
            "cold_catalog_share": distinct / cold_items if cold_items else None,
        }
        for run, k, slots, cold, distinct in totals.collect()
    }


def breakdown(lists: DataFrame, queries: DataFrame) -> pa.Table:
    """Recall by the weeks since the cut, and by the item's sales in powers of two."""
    sales = F.when(F.col("sales") > 0, F.pow(2, F.floor(F.log2("sales") + 1e-9))).otherwise(0)
    axes = F.create_map(F.lit("sales"), sales.cast("long"), F.lit("week"), F.col("week"))
    rank = F.array_position("items", F.col("item_id"))
    hits = (F.count_if(F.col("rank").between(1, k)).alias(f"hits{k}") for k in CUTOFFS)
    sums = (
        queries.join(lists, ["user_id", "timestamp"])
        .select("run", rank.alias("rank"), F.explode(axes).alias("by", "value"))
        .groupBy("run", "by", "value")
        .agg(F.count("*").alias("queries"), *hits)
    )
    rows = [
        row.asDict() | {"k": k, "recall": row[f"hits{k}"] / row["queries"]}
        for row in sorted(sums.collect())
        for k in CUTOFFS
    ]
    return pa.Table.from_pylist(rows, BREAKDOWN)


def _groups(
    sums: pd.DataFrame, runs: Sequence[str], buckets: list[int]
) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each run's and group's sums, with a row for every bucket."""
    for run in runs:
        of_run = sums[sums["run"] == run].drop(columns="run")
        for group, condition in _GROUPS.items():
            if not (rows := of_run.query(condition)).empty:
                totals = rows.groupby("bucket").sum()
                yield run, group, totals.reindex(buckets, fill_value=0)


def _columns(estimate: Estimate, *names: str) -> dict[str, float]:
    return dict(zip(names, (estimate.value, *estimate.interval), strict=True))
