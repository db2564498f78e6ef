"""Embed: compute a unit-length vector for each item that has text, reusing earlier vectors."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from thaw_core.data.arrays import find_vectors, to_lists, to_matrix
from thaw_core.data.catalog import TEXT_COLUMNS, distinct_texts
from thaw_core.data.hashing import digest
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Embed
from thaw_core.stages import progress
from thaw_core.stages.parts import Parts
from thaw_core.stages.specs.preparing import EmbedTask
from thaw_workers.placement import place_actors
from thaw_workers.pool import Pool

TEXTS_PER_BATCH, TEXTS_PER_JOB, ITEMS_PER_PART = 32, 512, 2**14


class EmbedActor:
    """Embed one job's texts with a sentence-transformers model, and write them to its file."""

    def __init__(self, settings: Embed, device: str) -> None:
        from sentence_transformers import SentenceTransformer  # slow, and only actors need it

        from thaw_core.hardware.kernels import use_onednn

        self.model = SentenceTransformer(settings.model, revision=settings.revision, device=device)
        if device == "cpu":
            use_onednn(self.model)

    def __call__(self, job: tuple[StoredPath, list[str]]) -> None:
        file, texts = job
        # `encode` would batch by characters, which pads a fifth more than batching by tokens.
        mask = self.model.preprocess(texts).get("attention_mask", np.zeros((len(texts), 1)))
        order = np.argsort(np.asarray(mask).sum(axis=1), kind="stable")
        encode = partial(self.model.encode, normalize_embeddings=True, show_progress_bar=False)
        batches = [encode([texts[n] for n in batch]) for batch in _split(order, TEXTS_PER_BATCH)]
        file.write_parquet(pa.table({"vector": to_lists(np.vstack(batches)[np.argsort(order)])}))


class _TextVectors:
    """A vector for each distinct text. The first that is filled in gives their width."""

    def __init__(self, count: int) -> None:
        self.values, self.is_filled = np.zeros((count, 0), np.float32), np.zeros(count, bool)

    def fill(self, rows: NDArray, vectors: NDArray) -> None:
        if not self.values.size:
            self.values = np.zeros((len(self.is_filled), vectors.shape[1]), np.float32)
        self.values[rows], self.is_filled[rows] = vectors, True


def run(tasks: list[EmbedTask]) -> None:
    for task in tasks:
        items = task.inputs.items.read(["item_id", *TEXT_COLUMNS])
        texts, text_of_item = distinct_texts(items)
        encoder = task.params.embed.model_dump()
        keys = pa.array([digest([encoder, text]) for text in texts], pa.string())
        has_text = np.array(list(map(bool, texts)), bool)
        vectors = _TextVectors(len(texts))
        _read_known(task, keys, has_text, vectors)
        known, new = vectors.is_filled.sum(), np.flatnonzero(has_text & ~vectors.is_filled)
        _embed(task, texts, keys, new, vectors)
        progress.tell(task, f"Texts embedded: {len(new):,}. Known already: {known:,}.")
        parts = Parts(task.outputs.text_vectors, task.in_scratch("text_vectors"))
        blocks = _split(np.flatnonzero(has_text[text_of_item]), ITEMS_PER_PART)
        for number, block in enumerate(blocks):
            rows = text_of_item[block]
            columns = items["item_id"].take(block), to_lists(vectors.values[rows]), keys.take(rows)
            parts.write(number, pa.table(columns, ["item_id", "vector", "key"]))
        parts.commit(len(blocks))


def _read_known(
    task: EmbedTask, keys: pa.Array, is_wanted: NDArray[np.bool_], vectors: _TextVectors
) -> None:
    """Fill in the vectors that earlier runs stored under these keys."""
    for snapshot in filter(None, map(tables.latest, task.known_vectors)):
        missing, stored = np.flatnonzero(is_wanted & ~vectors.is_filled), tables.dataset(snapshot)
        if len(missing) and "key" in stored.schema.names:
            for rows, found in find_vectors(keys.take(missing), stored, "key", "vector"):
                vectors.fill(missing[rows], found)


def _embed(
    task: EmbedTask, texts: list[str], keys: pa.Array, rows: NDArray, vectors: _TextVectors
) -> None:
    """Embed some of the texts: by length for little padding, and in jobs that survive a crash."""
    ordered = sorted(rows.tolist(), key=lambda row: (len(texts[row]), texts[row]))
    # A file is named for its texts, so it is valid whichever others are missing.
    files = {
        f"embedded/{digest(keys.take(job).to_pylist())}.parquet": job
        for job in _split(np.array(ordered, int), TEXTS_PER_JOB)
    }
    finished = {f"embedded/{file.base_name}" for file in task.in_scratch("embedded").entries()}
    jobs = [
        (task.in_scratch(name), [texts[row] for row in job])
        for name, job in files.items()
        if name not in finished
    ]
    placement = place_actors(task.resources)
    total, done = sum(len(text) for _, job in jobs for text in job), 0
    with Pool(partial(EmbedActor, task.params.embed, placement.device), placement) as pool:
        for (_, embedded), _ in pool.map(task, jobs):
            done += sum(map(len, embedded))
            progress.report(task, done, total)
    for name, job in files.items():
        file = task.in_scratch(name)
        vectors.fill(job, to_matrix(pq.read_table(file.key, filesystem=file.system)["vector"]))


def _split(rows: NDArray, size: int) -> list[NDArray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
