"""Ranking with the pruning product on CUDA."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from thaw_core.ranking import topk
from thaw_core.ranking.gpu_pruning import GpuPruner
from thaw_core.ranking.scorers import DotProduct
from thaw_core.ranking.topk import Ranker

ITEMS, QUERIES, K = 1500, 64, 5


def make_vectors(kind="spread"):
    rng = np.random.default_rng(0)
    items, queries = rng.normal(size=(ITEMS, 64)), rng.normal(size=(QUERIES, 64))
    if kind == "ties":
        items, queries[::5] = items[rng.integers(60, size=ITEMS)], 0
    elif kind == "near ties":  # closer than a float32 sum can tell
        items[::60] = 9 * queries[0] + 1e-6 * items[::60]
    elif kind == "close":  # closer than TF32 can tell
        items = items[rng.integers(60, size=ITEMS)] + 1e-3 * items
    elif kind == "tiny":
        items, queries = 1e-30 * items, 1e-12 * queries
    return items.astype(np.float32), queries.astype(np.float32)


def rank(device, items, queries, launched=0.7):
    rng = np.random.default_rng(1)
    launches, is_cold = (rng.random(ITEMS) > launched).astype(int), rng.random(ITEMS) < 0.4
    seen = [np.argsort(-row)[: rng.integers(9) * 2 : 2] for row in queries @ items.T]
    ranker = Ranker(items, is_cold, launches, DotProduct(), device=device)
    tops = ranker.rank(queries, rng.integers(2, size=QUERIES), seen, K)
    return [(top.items.tolist(), top.scores.tolist()) for top in tops]


@pytest.mark.parametrize("kind", ["spread", "ties", "near ties", "tiny"])
@pytest.mark.parametrize(("launched", "block"), [(0.7, 400), (0.004, 2**16)])
def test_the_lists_are_the_cpus(cuda, monkeypatch, kind, launched, block):
    monkeypatch.setattr(topk, "BLOCK_ITEMS", block)
    vectors = make_vectors(kind)
    assert rank(cuda, *vectors, launched) == rank("cpu", *vectors, launched)


def test_a_callers_lower_precision_changes_no_list_and_is_kept(cuda):
    vectors, matmul = make_vectors("close"), torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        with torch.autocast("cuda", torch.float16):
            found = rank(cuda, *vectors)
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before
    assert found == rank("cpu", *vectors)


def test_the_device_leaves_little_more_than_k_items_to_the_cpu(cuda):
    (items, queries), nothing = make_vectors(), np.empty(0, int)
    pruner = GpuPruner(items, np.zeros(ITEMS, int), cuda)
    (rows, _), is_crowded = pruner.contenders(queries, np.zeros(QUERIES, int), (nothing,) * 2, K)
    assert pruner.vectors.is_cuda
    assert not is_crowded.any()
    assert K * QUERIES <= len(rows) < (K + 1) * QUERIES


@pytest.mark.parametrize("side", [0, 1])
def test_a_score_that_is_not_a_number_is_refused(cuda, side):
    vectors = make_vectors()
    vectors[side][7, 0] = np.nan
    with pytest.raises(ValueError, match="not a number"):
        rank(cuda, *vectors, launched=1)


def test_the_benchmark_finds_the_same_lists(cuda):
    compare = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/ranking.py"))["compare"]
    assert compare(cuda, queries=20, items=2000, width=8).endswith("| 20 of 20")
