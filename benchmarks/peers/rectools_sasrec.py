"""RecTools' SASRec, for benchmarks/training.py. It runs in an environment of its own.

python rectools_sasrec.py DATA.npz FOLDER SETTINGS_JSON

After each epoch it saves the seconds spent on training so far, and its item and query vectors.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel


@torch.no_grad()
def encode(module, histories: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """The vectors of `size` items, and of histories that are padded on the left with -1."""
    network, length = module.torch_model.eval(), module.data_preparator.session_max_len
    # Row 0 is padding. RecTools leaves items that it never saw out of a history.
    row_of = np.zeros(size + 1, int)
    known = np.array(module.item_external_ids[1:], int)
    row_of[known] = np.arange(1, len(known) + 1)
    rows = row_of[histories]
    order = np.argsort(rows > 0, axis=1, kind="stable")
    rows = torch.from_numpy(np.take_along_axis(rows, order, axis=1)[:, -length:])
    items = network.item_model.get_all_embeddings()
    queries = [network.encode_sessions({"x": batch}, items)[:, -1] for batch in rows.split(1024)]
    network.train()
    return {
        "items": items.numpy()[row_of[:size]],
        "is_known": row_of[:size] > 0,
        "queries": torch.cat(queries).numpy(),
    }


def fit(users: np.ndarray, items: np.ndarray, settings: dict, callback: Callback) -> SASRecModel:
    """Fit on events that are in order of time within each user."""
    settings = dict(settings)
    epochs, precision = settings.pop("epochs"), settings.pop("precision", "32-true")
    events = pd.DataFrame({"user_id": users, "item_id": items, "weight": 1.0})
    events["datetime"] = pd.to_datetime(np.arange(len(events)), unit="s")

    def trainer() -> Trainer:
        return Trainer(
            max_epochs=epochs,
            accelerator="cpu",
            precision=precision,
            callbacks=[callback],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )

    seed_everything(0, verbose=False)
    return SASRecModel(get_trainer_func=trainer, **settings).fit(Dataset.construct(events))


class SharedCallback(Callback):
    def __deepcopy__(self, memo):  # RecTools copies its trainer
        return self


class EpochRecorder(SharedCallback):
    """Saves the training time and the vectors after each epoch."""

    def __init__(self, data, folder: Path) -> None:
        self.data, self.folder, self.seconds = data, folder, 0.0

    def on_train_epoch_start(self, trainer, module) -> None:
        self.started = time.process_time()

    def on_train_epoch_end(self, trainer, module) -> None:
        self.seconds += time.process_time() - self.started
        vectors = encode(module, self.data["histories"], int(self.data["catalog_size"]))
        np.savez(self.folder / f"{trainer.current_epoch + 1:03}", seconds=self.seconds, **vectors)


def main(path: str, folder: str, given: str) -> None:
    torch.set_num_threads(1)
    data = dict(np.load(path))
    fit(data["users"], data["items"], json.loads(given), EpochRecorder(data, Path(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
