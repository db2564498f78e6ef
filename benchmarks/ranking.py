"""Exact top-50 for one validation of training, on the CPU and on a GPU. It needs only thaw_core.

python benchmarks/ranking.py [--device cuda:0]

The times include building the ranker, and so the upload of the item vectors.
"""

import argparse
import time

import numpy as np

from thaw_core.ranking.scorers import DotProduct
from thaw_core.ranking.topk import Ranker

QUERIES, K, HISTORY, COLD_SHARE = 5000, 50, 10, 0.2
CATALOGS = ((12_000, 64), (12_000, 512), (200_000, 128), (1_000_000, 128))
"""Items, and the width of their vectors."""


def compare(device: str, queries: int, items: int, width: int) -> str:
    """Return a row of the table."""
    rng = np.random.default_rng(0)
    users, vectors = (rng.standard_normal((n, width), np.float32) for n in (queries, items))
    is_cold, seen = rng.random(items) < COLD_SHARE, rng.integers(items, size=(queries, HISTORY))

    def rank(where: str, count: int) -> tuple[float, np.ndarray]:
        started = time.perf_counter()
        ranker = Ranker(vectors, is_cold, np.zeros(items, int), DotProduct(), device=where)
        tops = ranker.rank(users[:count], np.zeros(count, int), seen[:count], K)
        return time.perf_counter() - started, np.hstack([top.items for top in tops])

    rank(device, 1)  # starts CUDA
    (here, wanted), (there, found) = rank("cpu", queries), rank(device, queries)
    same = (found == wanted).all(axis=1).sum()
    return (
        f"{items} | {width} | {here:.2f} | {there:.2f} | {here / there:.1f} | {same} of {queries}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    device = parser.parse_args().device
    print(f"items | width | seconds on the CPU | on {device} | ratio | equal lists")
    for items, width in CATALOGS:
        print(compare(device, QUERIES, items, width), flush=True)


if __name__ == "__main__":
    main()
