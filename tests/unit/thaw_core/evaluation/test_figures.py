"""From lists and queries to the tables of figures."""

import math
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
import pytest

from thaw_core.data.ragged import Ragged
from thaw_core.evaluation.curves import curve_rows, curve_sums
from thaw_core.evaluation.figures import breakdown_table, metric_tables
from thaw_core.evaluation.sums import sums_by_run

RUNS, USERS, ITEMS = ("b", "a"), 40, 90
RNG = np.random.default_rng(0)
IS_COLD = RNG.random(ITEMS) < 0.3
LISTS = [
    {"run": run, "user_id": user, "timestamp": time, "is_fallback": user < 4}
    | {"items": RNG.permutation(ITEMS)[: RNG.choice([0, 3, 50, 50])].tolist()}
    for run in RUNS
    for user in range(USERS)
    for time in (0, 1)
]
QUERIES = [
    {"user_id": user, "timestamp": time, "item": RNG.integers(ITEMS), "bucket": user % 16}
    | {"sales": RNG.choice([0, 1, 3, 4, 9, 10, 16]), "week": time}
    for user in range(USERS)
    for time in (0, 1, 1)
]
BELONGS = {
    "cold": lambda query: IS_COLD[query["item"]],
    "warm": lambda query: not IS_COLD[query["item"]],
    "all": lambda query: True,
    "unsold": lambda query: query["sales"] == 0,
    "early": lambda query: 1 <= query["sales"] <= 9,
    "established": lambda query: query["sales"] >= 10,
}


def sums_of(partitions=1, without=()):
    found = []
    for part in range(partitions):
        lists, queries = (
            [row for row in rows if row["user_id"] % partitions == part]
            for rows in (LISTS, QUERIES)
        )
        items = np.array([(row["items"] + [-1] * 50)[:50] for row in lists])
        lists = pa.Table.from_pylist(lists).drop_columns("items")
        queries = pa.Table.from_pylist(queries).drop_columns(list(without))
        found.append(dict(sums_by_run(lists, items, queries, IS_COLD)))
    return {run: reduce(add, (each[run] for each in found)) for run in RUNS}


def ranks_of(run, queries, k):
    """The ranks of the queries that are hits."""
    tops = {(r["user_id"], r["timestamp"]): r["items"][:k] for r in LISTS if r["run"] == run}
    pairs = [(tops[query["user_id"], query["timestamp"]], query["item"]) for query in queries]
    return [top.index(item) + 1 for top, item in pairs if item in top]


def test_the_metrics_are_those_of_a_plain_count():
    metrics, comparisons = metric_tables(sums_of(), RUNS, IS_COLD.sum(), 0, {})
    recalls = {}
    assert (len(metrics), len(comparisons)) == (2 * 6 * 3, 2 * 6 * 3)
    for row in metrics.to_pylist():
        queries = list(filter(BELONGS[row["group"]], QUERIES))
        ranks, size = ranks_of(row["run"], queries, row["k"]), len(queries)
        slots = [item for r in LISTS if r["run"] == row["run"] for item in r["items"][: row["k"]]]
        assert (row["queries"], row["recall"]) == (size, len(ranks) / size)
        assert row["ndcg"] == pytest.approx(sum(1 / math.log2(1 + rank) for rank in ranks) / size)
        assert row["low"] <= row["recall"] <= row["high"]
        assert row["ndcg_low"] <= row["ndcg"] <= row["ndcg_high"]
        assert row["fallback_share"] == sum(query["user_id"] < 4 for query in queries) / size
        assert row["cold_slot_share"] == IS_COLD[slots].mean()
        assert row["cold_catalog_share"] == IS_COLD[list(set(slots))].sum() / IS_COLD.sum()
        recalls[row["run"], row["group"], row["k"]] = row["recall"]
    for row in comparisons.to_pylist():
        one, other = (recalls[row[side], row["group"], row["k"]] for side in ("run", "baseline"))
        assert row["low"] <= row["difference"] == one - other <= row["high"]


def test_the_breakdown_goes_by_weeks_and_by_sales_in_powers_of_two():
    rows = breakdown_table(sums_of()).to_pylist()
    powers = {0: 0, 1: 1, 3: 2, 4: 4, 9: 8, 10: 8, 16: 16}
    assert len(rows) == 2 * (6 + 2) * 3
    for row in rows:
        queries = [query for query in QUERIES if powers[query[row["by"]]] == row["value"]]
        hits = len(ranks_of(row["run"], queries, row["k"]))
        assert (row["queries"], row["recall"]) == (len(queries), hits / len(queries))


@pytest.mark.parametrize("partitions", [3, USERS])
def test_partitions_change_nothing(partitions):
    whole, parts = sums_of(), sums_of(partitions)
    assert metric_tables(parts, RUNS, 9, 0, {}) == metric_tables(whole, RUNS, 9, 0, {})
    assert breakdown_table(parts) == breakdown_table(whole)


def test_frozen_lists_have_three_groups_and_recall_among_cold_items_where_it_is_known():
    sums, hits = sums_of(without=("sales", "week")), {"a": np.array([1, 2, 3])}
    rows = metric_tables(sums, (*RUNS, "absent"), 0, 0, hits)[0].to_pylist()
    assert {row["group"] for row in rows} == {"cold", "warm", "all"}
    assert {row["cold_catalog_share"] for row in rows} == {None}
    assert [
        (row["run"], row["group"], round(row["recall_among_cold"] * row["queries"]))
        for row in rows
        if row["recall_among_cold"] is not None
    ] == [("a", "cold", count) for count in (1, 2, 3)]


def test_no_lists_give_empty_tables():
    assert [len(table) for table in (*metric_tables({}, RUNS, 0, 0, {}), breakdown_table({}))] == [
        0
    ] * 3


def test_a_curve_trades_the_last_warm_slots_for_the_first_cold_items():
    warm, cold = np.array([[0, 1, 2], [2, -1, -1]]), np.array([[3, 4, 5], [4, -1, -1]])
    targets = Ragged.from_rows([np.array([2, 4]), np.array([2, 5])])
    counts = np.array([[0, 1], [2, 1], [1, 1]])
    sums = curve_sums(warm, cold, targets, np.arange(6) >= 3, counts)
    assert [list(row.values()) for row in curve_rows([0, 0.5], sums)] == [
        [0, 1 / 5, 0, 1, 2 / 5],
        [0.5, 3 / 5, 0.5, 0.5, 2 / 5],
    ]
    sums = curve_sums(warm, cold, targets, np.zeros(6, bool), counts)
    assert [row["cold_recall"] for row in curve_rows([0, 0.5], sums)] == [None, None]
