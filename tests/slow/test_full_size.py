import json
import subprocess
import sys
import tracemalloc
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest

import thaw
from thaw_core.ranking.scorers import DotProduct
from thaw_core.ranking.topk import Ranker

SHARED = Path(__file__).parents[3] / "shared"
pytestmark = pytest.mark.slow


def test_20_000_queries_by_200_000_items_rank_within_a_gigabyte():
    rng = np.random.default_rng(0)
    items, queries = rng.normal(size=(200_000, 64)), rng.normal(size=(20_000, 64))
    tracemalloc.start()
    ranker = Ranker(items, np.zeros(len(items), bool), np.zeros(len(items), int), DotProduct())
    warm, _ = ranker.rank(queries, np.zeros(len(queries), int), repeat(np.array([], int)), 50)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert warm.items[-1].tolist() == np.argsort(-items @ queries[-1])[:50].tolist()
    assert peak < 10**9


@pytest.mark.skipif(not (SHARED / "data/beauty").exists(), reason="../shared/data/beauty is absent")
def test_beauty_agrees_with_the_reference_protocol(tmp_path):
    log, items = SHARED / "data/beauty/interactions.csv.gz", SHARED / "data/beauty/items.jsonl.gz"
    settings = {"runs": ["popular", "trending", "item-knn", "text-history"]}
    results = thaw.backtest(log, items, tmp_path / "out", settings=settings)
    assert set(results.metrics["queries"]) == {36_234, 13_909, 36_234 + 13_909}
    for protocol in ("", "replay_"):
        rankings = thaw.export(results.path, f"{protocol}rankings", tmp_path / "rankings.parquet")
        command = [sys.executable, SHARED / "tools/reference.py", log, rankings]
        reference = json.loads(subprocess.check_output(command))
        for row in results.table(f"{protocol}metrics").itertuples():
            assert row.recall == reference[row.run][f"{row.group}@{row.k}"]


@pytest.mark.skipif(not (SHARED / "data/pantry").exists(), reason="../shared/data/pantry is absent")
def test_pantry_agrees_with_the_published_baselines(tmp_path):
    files = (SHARED / f"data/pantry/{name}.jsonl.gz" for name in ("items", "judgments"))
    wanted = {"random": 0.205, "tfidf": 0.371, "bm25": 0.364}
    results = thaw.agreement(*files, tmp_path / "out", settings={"methods": list(wanted)})
    found = results.table("agreement").set_index("method")
    assert found.agreement.to_dict() == pytest.approx(wanted, abs=0.005)
    assert set(found.tasks) == {9862}
