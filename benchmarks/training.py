"""Seconds of training until thaw's `sasrec-id` has the warm recall@50 of RecTools' SASRec.

python benchmarks/training.py INTERACTIONS ITEMS [--validation | --whole-job] [--peer SETTINGS_JSON]

Both train on one core, on the same events, and thaw's ranker scores both on the same queries.
Only epochs are timed, in CPU seconds.
Choose settings with --validation, which never reads a test event.
With --whole-job each goes from the files to test recall instead, on all cores, by the clock.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from threadpoolctl import threadpool_limits

import thaw
from thaw.runtime.workspace import Workspace
from thaw_core.data.arrays import to_micros
from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.data.seen import MOMENT_ORDER, SeenSoFar
from thaw_core.evaluation.metrics import ranks_in
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import Snapshot
from thaw_core.models.dataset import TrainingData
from thaw_core.models.metadata import ModelConfig
from thaw_core.ranking.scorers import DotProduct
from thaw_core.ranking.topk import Ranker
from thaw_core.settings import LIST_LENGTH, Split, Train
from thaw_core.training.selection import ModelSelection
from thaw_core.training.validation import Validation

HERE = Path(__file__).parent
PEER = {
    "n_blocks": 1,
    "n_heads": 2,
    "n_factors": 64,
    "session_max_len": 10,
    "loss": "softmax",
    "precision": "bf16-mixed",
    "dropout_rate": 0.5,
    "lr": 0.01,
    "batch_size": 128,
    "epochs": 8,
}
"""Chosen on Beauty's validation split: see docs/results.md."""
Point = tuple[float, float]
"""Seconds of training, and warm recall."""


class Evaluator:
    """The queries on which both models are scored."""

    def __init__(self, split: dict[str, Snapshot]) -> None:
        self.catalog = Catalog(tables.read(split["catalog"]).sort_by("item"))
        rows = tables.read(split["moments"], where=~pc.field("is_probe"))
        self.validation = Validation(
            rows.sort_by([(n, "ascending") for n in MOMENT_ORDER]), self.catalog
        )

    def warm_recall(self, items: np.ndarray, queries: np.ndarray, is_left_out: np.ndarray) -> float:
        """Neither model can score a cold item, so both rank the warm ones that they know."""
        ranker = Ranker(items, is_left_out, self.catalog.launches, DotProduct())
        requests, targets = self.validation.requests, self.validation.targets
        times, seen = to_micros(requests["timestamp"]), SeenSoFar().at(requests)
        ranks = ranks_in(ranker.rank(queries, times, seen, LIST_LENGTH)[0].items, targets)
        return float((ranks > 0)[~self.catalog.is_cold[targets.values]].mean())


def peer_python() -> Path:
    """The interpreter of RecTools' own environment, which is installed on first use."""
    folder, uv = HERE / "peers/.venv", [sys.executable, "-m", "uv", "--quiet"]
    if not (folder / "ready").exists():
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--python", folder, "--compile-bytecode"]
        subprocess.run([*uv, *install, "rectools[torch]==0.19.0"], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def run_peer(script: str, *arguments: object) -> float:
    """Run a script of `peers`, and return its seconds."""
    command, started = [peer_python(), HERE / "peers" / script, *arguments], time.perf_counter()
    # The allocator's settings that thaw gives its own workers.
    tuned = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
    subprocess.run(command, check=True, env=os.environ | tuned | {"PYTHONWARNINGS": "ignore"})
    return time.perf_counter() - started


def compare_whole_jobs(interactions: str, items: str, settings: dict) -> None:
    theirs = run_peer("rectools_job.py", interactions, json.dumps(settings))
    with TemporaryDirectory() as temp:
        files = ["--interactions", interactions, "--items", items, "--out", f"{temp}/out"]
        started = time.perf_counter()
        command = [sys.executable, "-m", "thaw", "backtest", *files, "--set", 'runs=["sasrec-id"]']
        subprocess.run(command, check=True)
        ours = time.perf_counter() - started
    print(f"RecTools {theirs:.0f} s, thaw {ours:.0f} s: {theirs / ours:.2f} times as fast")


def peer_curve(split: dict[str, Snapshot], evaluator: Evaluator, settings: dict) -> list[Point]:
    sequences = tables.read(split["sequences"]).to_pandas()
    sequences["age"] = [ages[0] for ages in sequences["ages"]]
    sequences = sequences.sort_values(["user_id", "age", "key"], ascending=[True, False, True])
    events = Ragged.from_arrow(pa.array(sequences["items"]))
    histories, length = evaluator.validation.histories, Split().max_history
    padded = np.full((len(histories), length), -1)
    columns = histories.positions + length - histories.lengths[histories.owners]
    padded[histories.owners, columns] = histories.values
    with TemporaryDirectory() as temp:
        np.savez(
            Path(temp, "data.npz"),
            users=sequences["user_id"].factorize()[0][events.owners],
            items=events.values,
            histories=padded,
            catalog_size=len(evaluator.catalog),
        )
        run_peer("rectools_sasrec.py", Path(temp, "data.npz"), temp, json.dumps(settings))
        return [
            (
                float(at["seconds"]),
                evaluator.warm_recall(at["items"], at["queries"], ~at["is_known"]),
            )
            for at in map(np.load, sorted(Path(temp).glob("???.npz")))
        ]


def thaw_curve(split: dict[str, Snapshot], evaluator: Evaluator, train: Train) -> Iterator[Point]:
    data = TrainingData(evaluator.catalog, tables.dataset(split["sequences"]))
    with TemporaryDirectory() as temp:  # writing checkpoints counts as training time
        config = ModelConfig("sasrec-id", train)
        selection = ModelSelection(data, config, checkpoints=StoredPath.of(temp))
        trainer, seconds = selection.new_trainer(0), 0.0
        for epoch in range(1, train.epochs + 1):
            started = time.process_time()
            trainer.fit(epoch)
            seconds += time.process_time() - started
            queries, items = selection.recommender(trainer).encode(
                evaluator.validation.users, evaluator.validation.histories
            )
            yield seconds, evaluator.warm_recall(items, queries, evaluator.catalog.is_cold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interactions")
    parser.add_argument("items")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--peer", type=json.loads, default={})
    parser.add_argument("--whole-job", action="store_true")
    given = parser.parse_args()
    if given.whole_job:
        compare_whole_jobs(given.interactions, given.items, PEER | given.peer)
        return
    out, settings = HERE / ".work/training", {"runs": ["sasrec-id"]}
    thaw.backtest(given.interactions, given.items, out, until="split", settings=settings)
    folder = "validation/" * given.validation
    names = ("catalog", "sequences", "moments")
    split = {name: Workspace.open(out).current(folder + name) for name in names}
    threadpool_limits(1)
    torch.set_num_threads(1)
    evaluator = Evaluator(split)
    theirs, ours = peer_curve(split, evaluator, PEER | given.peer), []
    for point in thaw_curve(split, evaluator, Train()):
        ours.append(point)
        if point[1] >= max(recall for _, recall in theirs):
            break
    print("RecTools' epoch | seconds | warm recall@50 | thaw's seconds to reach it | ratio")
    for epoch, (seconds, recall) in enumerate(theirs, start=1):
        needed = next((took for took, reached in ours if reached >= recall), np.nan)
        print(f"{epoch} | {seconds:.1f} | {recall:.2%} | {needed:.1f} | {seconds / needed:.1f}")
    print("thaw:", ", ".join(f"{recall:.2%} at {seconds:.1f} s" for seconds, recall in ours))


if __name__ == "__main__":
    main()
