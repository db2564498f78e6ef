"""A whole backtest with pandas and RecTools' SASRec, for `benchmarks/training.py --whole-job`.

python rectools_job.py INTERACTIONS.csv SETTINGS_JSON

It follows thaw's frozen protocol for a log without repeats, and stops training as thaw does.
"""

import json
import sys

import numpy as np
import pandas as pd
import torch
from rectools_sasrec import SharedCallback, encode, fit

HISTORY, K, VALIDATION_QUERIES, PATIENCE = 50, 50, 5000, 2


class Split:
    """A log that is sorted by user and time, cut at 70% of its events."""

    def __init__(self, log: pd.DataFrame) -> None:
        log, self.size = log.reset_index(drop=True), log.item.max() + 1
        is_training = log.timestamp < np.sort(log.timestamp)[int(0.7 * len(log))]
        self.training, self.items = log[is_training], log.item.to_numpy()
        self.starts = (log.index - log.groupby("user").cumcount()).to_numpy()
        self.ends = (log.index - log.groupby(["user", "timestamp"]).cumcount()).to_numpy()
        self.queries = np.flatnonzero(~is_training & (self.ends > self.starts))

    def fit(self, settings: dict, callback: SharedCallback):
        return fit(self.training.user.to_numpy(), self.training.item.to_numpy(), settings, callback)

    def warm_recall(self, module, queries: np.ndarray) -> float:
        rows = self.ends[queries, None] + np.arange(-HISTORY, 0)
        histories = np.where(rows >= self.starts[queries, None], self.items[rows], -1)
        vectors, hits = encode(module, histories, self.size), 0
        items, is_known = torch.from_numpy(vectors["items"]), vectors["is_known"]
        for start in range(0, len(queries), 512):
            block = slice(start, start + 512)
            scores = (torch.from_numpy(vectors["queries"][block]) @ items.T).numpy()
            scores[:, ~is_known] = -np.inf
            for row, query in zip(scores, queries[block], strict=True):
                row[self.items[self.starts[query] : self.ends[query]]] = -np.inf
                hits += np.count_nonzero(row > row[self.items[query]]) < K
        return hits / is_known[self.items[queries]].sum()


class EarlyStopping(SharedCallback):
    def __init__(self, split: Split) -> None:
        self.split, self.recalls = split, []
        self.queries = np.random.default_rng(0).permutation(split.queries)[:VALIDATION_QUERIES]

    def on_train_epoch_end(self, trainer, module) -> None:
        self.recalls.append(self.split.warm_recall(module, self.queries))
        trainer.should_stop = len(self.recalls) - 1 - np.argmax(self.recalls) >= PATIENCE


def main(path: str, given: str) -> None:
    log, settings = pd.read_csv(path).sample(frac=1, random_state=0), json.loads(given)
    log = log.assign(user=log.user_id.factorize()[0], item=log.item_id.factorize()[0])
    test = Split(log.sort_values(["user", "timestamp"], kind="stable"))
    stopping = EarlyStopping(Split(test.training))
    stopping.split.fit(settings | {"epochs": 20}, stopping)
    epochs = int(np.argmax(stopping.recalls)) + 1
    model = test.fit(settings | {"epochs": epochs}, SharedCallback())
    recall = test.warm_recall(model.lightning_model, test.queries)
    print(f"RecTools: {epochs} epochs, {len(test.queries)} queries, warm recall@50 {recall:.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
