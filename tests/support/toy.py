"""A split that a model can learn in a second: each user buys within one of four topics."""

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from making import at, make_task, stored

from thaw_core.data.arrays import to_lists
from thaw_core.data.catalog import Catalog
from thaw_core.data.schemas import PREFERENCES, TIME
from thaw_core.models.dataset import TrainingData
from thaw_core.models.metadata import ModelConfig
from thaw_core.settings import Train
from thaw_core.settings.runs import RUNS
from thaw_core.stages.specs.training import TrainTask

TOPICS = ("coffee", "tent", "puppy", "paint")
ITEMS, WARM, USERS = 200, 160, 160
TRAIN = {"width": 16, "epochs": 3, "learning_rate": 0.02, "negative_count": 32, "dropout": 0.1}


def topic(item):
    return item % len(TOPICS)


def toy_tables(scale=1):
    """The split's tables in memory, by name."""
    item_count, warm, user_count = ITEMS * scale, WARM * scale, USERS * scale
    rng, items = np.random.default_rng(0), np.arange(item_count)
    bought = [rng.permutation(items[topic(user) : warm : 4])[:9] for user in range(user_count)]
    events = np.bincount(np.concatenate([row[:8] for row in bought]), minlength=item_count)
    vectors = rng.normal(size=(4, 24))[topic(items)] + 0.3 * rng.normal(size=(item_count, 24))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    ids, users = [f"i{item}" for item in items], [f"u{user}" for user in range(user_count)]
    keys = rng.integers(-(2**63), 2**63 - 1, user_count)
    preferences = [
        {
            "key": keys[user],
            "user_id": users[user],
            "timestamp": at(1),
            "history": [ids[item] for item in bought[user][:5]],
            "item_a": ids[a],
            "item_b": ids[b],
            **dict.fromkeys(["probability", "blended"], 0.9 if topic(a) == topic(user) else 0.1),
        }
        for user in range(user_count)
        for a, b in rng.integers(warm, item_count, (24, 2))
        if (topic(a) == topic(user)) != (topic(b) == topic(user))
    ]
    lists = pa.list_(pa.int32())
    histories = pa.array([row[:8] for row in bought], lists)
    made = {
        "catalog": {
            "item": items.astype(np.int32),
            "item_id": ids,
            # The last item has no text at all.
            "title": [f"{TOPICS[topic(item)]} number{item}" for item in items[:-1]] + [None],
            **dict.fromkeys(
                ["categories", "brand", "description"], pa.nulls(item_count, pa.string())
            ),
            "launched_at": pa.nulls(item_count, TIME),
            "is_cold": items >= warm,
            **dict.fromkeys(["events", "training_events", "users"], events),
            "recent_events": events / 2,
            "age": (items < warm) * 1.0,
        },
        "text_vectors": {"item_id": ids[:-1], "vector": to_lists(vectors[:-1])},
        "sequences": {
            "key": keys,
            "user_id": users,
            "items": histories,
            "previous": pa.array([[-1, *row[:7]] for row in bought], lists),
            "are_targets": [[True] * 8] * user_count,
            "ages": pa.array([np.linspace(2, 0, 8)] * user_count, pa.list_(pa.float32())),
        },
        "moments": {
            "user_id": users,
            "timestamp": pa.array([at(9)] * user_count, TIME),
            "is_probe": [False] * user_count,
            "history": histories,
            "newly_seen": histories,
            "targets": pa.array([[row[8], warm + topic(row[8])] for row in bought], lists),
            "draw": rng.random(user_count),
        },
        "preferences": pa.Table.from_pylist(preferences, PREFERENCES),
    }
    return {name: pa.table(rows) for name, rows in made.items()}


def toy_split(folder):
    """The split as Delta tables in `folder`, by name."""
    return {name: stored(folder / name, rows) for name, rows in toy_tables().items()}


TABLES = toy_tables()


def toy_data(run, tables=TABLES):
    """The `TrainingData` that the train stage would read for this run, but in memory."""
    return TrainingData(
        Catalog(tables["catalog"], tables["text_vectors"]),
        ds.dataset(tables["sequences"]),
        ds.dataset(tables["preferences"]) if RUNS[run].labels else None,
        ds.dataset(tables["moments"]),
    )


def toy_config(run, choice=None, **train):
    return ModelConfig(run, Train(**TRAIN | train), max_history=8, choice=choice)


def training_task(folder, split, run, max_history=8, **train):
    params = {"run": run, "train": TRAIN | train, "max_history": max_history, "seed": 0}
    judged = RUNS[run].labels is not None
    inputs = {name: table for name, table in split.items() if judged or name != "preferences"}
    return make_task(folder, TrainTask, params, inputs)
