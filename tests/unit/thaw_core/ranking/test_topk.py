import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thaw_core.data.ragged import Ragged
from thaw_core.data.seen import SeenSoFar
from thaw_core.evaluation.metrics import discounts, ranks_in
from thaw_core.ranking import pruning, topk
from thaw_core.ranking.exposure import Boost, ExposureReranker
from thaw_core.ranking.scorers import DotProduct
from thaw_core.ranking.topk import NO_ITEM, Ranker, top_k_of

NOTHING = np.array([], int)


def lists(items, queries, k, seen=None, is_cold=None, launches=None, times=None, offset=0):
    items, queries = np.array(items, np.float32), np.array(queries, np.float32)
    ranker = Ranker(
        items,
        np.zeros(len(items), bool) if is_cold is None else np.array(is_cold),
        np.zeros(len(items), int) if launches is None else np.array(launches),
        DotProduct(),
    )
    times = np.zeros(len(queries), int) if times is None else np.array(times)
    seen = [NOTHING] * len(queries) if seen is None else [np.array(row, int) for row in seen]
    found, _ = ExposureReranker(*ranker.rank(queries, times, seen, k)).lists(Boost(offset))
    return [[item for item in row if item != NO_ITEM] for row in found.tolist()]


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 12), st.integers(-2, 2))
def test_lists_equal_a_full_sort_with_ties_seen_items_launches_and_an_offset(seed, n, k, offset):
    rng = np.random.default_rng(seed)
    items, queries = rng.integers(-1, 2, (n, 3)), rng.integers(-1, 2, (5, 3))
    is_cold, launches, times = rng.random(n) < 0.3, rng.integers(3, size=n), rng.integers(3, size=5)
    seen = [np.flatnonzero(rng.random(n) < 0.2) for _ in queries]
    expected = [
        sorted(
            (i for i in range(n) if i not in had and launches[i] <= time),
            key=lambda i, query=query: (-(query @ items[i] + offset * is_cold[i]), i),
        )[:k]
        for query, had, time in zip(queries, seen, times, strict=True)
    ]
    assert lists(items, queries, k, seen, is_cold, launches, times, offset) == expected


@given(
    st.integers(0, 2**32),
    st.integers(1, 4),
    st.sampled_from(["spread", "ties", "near ties", "few launched", "tiny"]),
    st.sampled_from([150, 400, 2**16]),
    st.sampled_from([0, pruning.KEPT_SCORES]),
)
def test_pruning_and_blocks_lose_nothing(seed, k, kind, block, kept):
    rng = np.random.default_rng(seed)
    n = rng.integers(900, 1300)
    items, queries = rng.normal(size=(n, 24)), rng.normal(size=(12, 24))
    if kind == "ties":
        items, queries = items[rng.integers(40, size=n)], queries * (rng.random((12, 1)) < 0.8)
    elif kind == "near ties":  # closer than a float32 sum can tell
        items[::90] = 9 * queries[0] + 1e-6 * items[::90]
    items = (items * (1e-30 if kind == "tiny" else 1)).astype(np.float32)
    queries = (queries * (1e-12 if kind == "tiny" else 1)).astype(np.float32)
    scores = DotProduct()(queries, items.astype(float))
    launches = (rng.random(n) > (0.004 if kind == "few launched" else 0.7)).astype(int)
    times, is_cold = rng.integers(2, size=12), rng.random(n) < 0.4
    seen = [np.argsort(-row)[: rng.integers(9) * 2 : 2] for row in scores]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(topk, "BLOCK_ITEMS", block)
        patch.setattr(pruning, "KEPT_SCORES", kept)
        found = Ranker(items, is_cold, launches, DotProduct()).rank(queries, times, seen, k)
    for top, group in zip(found, (~is_cold, is_cold), strict=True):
        for row, (had, time) in enumerate(zip(seen, times, strict=True)):
            allowed = np.setdiff1d(np.flatnonzero(group & (launches <= time)), had)
            wanted = allowed[np.argsort(-scores[row, allowed], kind="stable")[:k]].tolist()
            assert top.items[row].tolist() == wanted + [NO_ITEM] * (k - len(wanted))
            assert top.scores[row, : len(wanted)].tolist() == scores[row, wanted].tolist()


@given(
    st.integers(0, 2**32),
    st.sampled_from([0, 1, 30, 512, 700, 3000]),
    st.sampled_from([1, 10, 50, 100]),
    st.sampled_from([2, 40, 10**6]),
    st.sampled_from([0, 0.5, 0.99]),
)
def test_the_top_of_given_scores_is_that_of_a_stable_sort(seed, n, k, distinct, barred):
    rng = np.random.default_rng(seed)
    scores = (rng.integers(distinct, size=(4, n)) - 1).astype(np.float32)
    scores[rng.random(scores.shape) < barred] = -np.inf
    items = rng.permutation(n).astype(np.int32)
    top = top_k_of(scores, items, k)
    for row, found, kept in zip(scores, top.items.tolist(), top.scores.tolist(), strict=True):
        wanted = [column for column in np.argsort(-row, kind="stable")[:k] if row[column] > -np.inf]
        assert found == items[wanted].tolist() + [NO_ITEM] * (k - len(wanted))
        assert kept == row[wanted].tolist() + [-np.inf] * (k - len(wanted))


def test_the_history_is_left_out_before_the_list_is_cut():
    assert lists([[5], [4], [3], [2], [1]], [[1]], k=1, seen=[[0, 1, 2, 3]]) == [[4]]


def test_a_user_who_has_everything_gets_an_empty_list_and_the_others_are_served():
    assert lists([[3], [2], [1]], [[1], [1]], k=2, seen=[[0, 1, 2], [0]]) == [[], [1, 2]]


def test_equal_scores_give_chance_recall():
    found = np.array(lists(np.ones((1000, 2)), np.ones((1000, 2)), k=50))
    every_item_once = Ragged.of(np.arange(1000), np.ones(1000, int))
    assert (ranks_in(found, every_item_once) > 0).mean() == 50 / 1000


def test_the_third_item_is_a_hit_at_three_and_not_at_two():
    ranking, target = np.array([[7, 8, 9]]), Ragged.of(np.array([9]), np.array([1]))
    assert ranks_in(ranking[:, :2], target).tolist() == [0]
    assert ranks_in(ranking, target).tolist() == [3]
    assert discounts(np.array([0, 1, 3])).tolist() == [0, 1, 0.5]


@pytest.mark.parametrize("rows", [1, 7])
def test_the_size_of_a_tile_changes_nothing(monkeypatch, rows):
    rng = np.random.default_rng(0)
    items, queries = np.repeat(rng.normal(size=(101, 96)), 3, axis=0), rng.normal(size=(40, 96))
    whole = lists(items, queries, k=50)
    monkeypatch.setattr(topk, "TILE_SCORES", rows * len(items))
    monkeypatch.setattr(topk, "QUERIES_AT_ONCE", 2 * rows)
    assert lists(items, queries, k=50) == whole
    assert all(row[0] % 3 == 0 and row[:3] == [row[0], row[0] + 1, row[0] + 2] for row in whole)


def test_memory_is_a_tile_and_not_the_score_matrix():
    """600 of the 20,000 queries that make the full-size check in tests/slow."""
    rng = np.random.default_rng(0)
    items, queries = rng.normal(size=(200_000, 4)), rng.normal(size=(600, 4))
    tracemalloc.start()
    found = lists(items, queries, k=50)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[-1][0] == (items @ queries[-1]).argmax()
    assert peak < 600 * 200_000 * 4 / 4


@pytest.mark.parametrize(("item", "query"), [(np.nan, 1), (1, np.nan)])
@pytest.mark.parametrize("others", [1, 500])
def test_a_score_that_is_not_a_number_is_refused(item, query, others):
    with pytest.raises(ValueError, match="not a number"):
        lists([*np.arange(others)[:, None], [item]], [[query]], k=1)


def test_seen_items_add_up_across_batches_and_not_across_users():
    rows = pa.table(
        {
            "user_id": ["a", "a", "a", "b"],
            "is_probe": [False, False, True, False],
            "newly_seen": [[1, 2], [3], [1], [9]],
        }
    )
    seen = SeenSoFar()
    found = [items.tolist() for batch in rows.to_batches(1) for items in seen.at(batch)]
    assert found == [[1, 2], [1, 2, 3], [1], [9]]
