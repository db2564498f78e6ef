"""Small catalogs with no log, and workspaces that hold their review tasks."""

import numpy as np
import pyarrow as pa
from making import make_task, stored

from thaw.config import settings_from
from thaw.pipelines.builder import unpinned
from thaw.pipelines.similarity import similar_plan
from thaw.runtime.workspace import Workspace
from thaw.stages.propose import run as propose
from thaw_core.data.arrays import to_lists
from thaw_core.io import sources, tables
from thaw_core.similarity.corpus import ItemCorpus
from thaw_core.similarity.votes import merge_votes
from thaw_core.stages.specs.similarity import TuneTask

TOPICS = ("coffee", "tent", "shampoo", "puzzle", "guitar", "candle")
KINDS = ("small", "large", "classic", "travel", "deluxe", "green", "family", "mini")
TITLES = {f"{topic}-{kind}": f"{topic} {kind}" for topic in TOPICS for kind in KINDS}


def item_rows(titles, unavailable=(), images=None, descriptions=None):
    texts = {"item_id": list(titles), "title": list(titles.values())}
    texts |= {name: [None] * len(titles) for name in ("brand", "categories")}
    texts["description"] = [(descriptions or {}).get(name) for name in titles]
    texts["image"] = [(images or {}).get(name) for name in titles]
    columns = {name: pa.array(values, pa.string()) for name, values in texts.items()}
    return pa.table(columns | {"is_available": [name not in unavailable for name in titles]})


def word_vectors(titles, width=32):
    """Embed each title as the sum of its words' random vectors, with the first weighing most."""
    titles = {name: title for name, title in titles.items() if title}
    rng, words = np.random.default_rng(0), sorted(set(" ".join(titles.values()).split()))
    of_word = dict(zip(words, rng.normal(size=(len(words), width)), strict=True))
    vectors = np.array(
        [sum(of_word[w] / (1 + n) for n, w in enumerate(t.split())) for t in titles.values()]
    )
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    spread = np.full_like(vectors, width**-0.5)
    columns = {"vector": vectors, "first": 3 * vectors + 1, "spread": spread}
    return pa.table({"item_id": list(titles)} | {k: to_lists(v) for k, v in columns.items()})


def make_corpus(titles=TITLES, unavailable=(), votes=None, vectors=None, **more):
    """Return an in-memory corpus. Every method gets `vectors`, by default `word_vectors`."""
    vectors = word_vectors(titles) if vectors is None else vectors
    judgments = merge_votes(votes)[0] if votes else None
    return ItemCorpus(item_rows(titles, unavailable), 0, lambda *_: vectors, judgments, **more)


def make_review_workspace(folder, titles=TITLES, images=None, tasks=12, descriptions=None):
    """Return a workspace with review tasks. Its items are written directly, to avoid Spark."""
    (folder / "items.csv").write_text("item_id,title\na,b\n")
    settings = settings_from({"similar.method": "tfidf", "review.tasks": tasks})
    described = {"items": sources.describe("items", folder / "items.csv", settings.ingest)}
    plan, workspace = (
        similar_plan(settings, described, None, unpinned),
        Workspace.create(folder / "out"),
    )
    workspace.adopt(plan)
    ingest = workspace.task(plan.steps[0], settings.resources)
    items = item_rows(titles, (), images, descriptions)
    tables.write(ingest.outputs.items.path, items, ingest.outputs.items.stamp)
    for name, table in ingest.outputs:
        if name != "items":
            table.write(table.SCHEMA.empty_table())
    propose(workspace.task(plan.writers["tasks"], settings.resources), workspace)
    return workspace


def tuning_task(folder, backbone, method, **settings):
    params = {"method": method, "backbone": backbone, "tune": {"batch_texts": 16} | settings}
    inputs = {"items": stored(folder / "items", item_rows(TITLES))}
    return make_task(folder, TuneTask, params | {"seed": 0}, inputs)
