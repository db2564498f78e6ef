"""Embed: a unit-length text vector for each item that has any text. None is computed twice."""

from functools import partial

import numpy as np
import pyarrow as pa

from thaw_core import progress, tables
from thaw_core.hashing import digest
from thaw_core.kernels import use_onednn
from thaw_core.models.catalog import texts_by_length
from thaw_core.schemas import TEXT_VECTORS, positions_in, to_lists
from thaw_core.settings import Embed
from thaw_core.tasks import Task
from thaw_workers.placement import place_actors
from thaw_workers.pool import Pool

TEXTS_PER_PART = 512


class Encoder:
    def __init__(self, parts: tables.Parts, device: str) -> None:
        from sentence_transformers import SentenceTransformer  # slow, and only actors need it

        settings = Embed(**parts.task.params["embed"])
        self.parts = parts
        self.model = SentenceTransformer(settings.model, revision=settings.revision, device=device)
        if device == "cpu":
            use_onednn(self.model)

    def __call__(self, job: tuple[int, pa.Table]) -> None:
        number, items = job
        texts = items["text"].to_pylist()
        vectors = self.model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
        self.parts.write(number, items.append_column("vector", to_lists(vectors)))


def run(tasks: list[Task]) -> None:
    for task in tasks:
        items = _texts(task)
        known = _known(task, items["key"])
        found = positions_in(items["key"], known["key"])
        kept = items.filter(found >= 0).append_column(
            "vector", known["vector"].take(found[found >= 0])
        )
        new = items.filter(found < 0)
        count, name = -(-len(new) // TEXTS_PER_PART), digest(new["key"].to_pylist())
        # Finished parts are of use only while the same texts are missing.
        scratch = task.model_copy(update={"scratch": str(task.in_scratch(name))})
        parts = tables.Parts(scratch, "text_vectors", TEXT_VECTORS)
        rows = np.split(np.arange(len(new)), range(TEXTS_PER_PART, len(new), TEXTS_PER_PART))
        jobs = [(n, new.take(rows[n])) for n in parts.missing(count)]
        placement = place_actors(task.resources)
        total, done = sum(part["text"].nbytes for _, part in jobs), 0
        with Pool(partial(Encoder, parts, placement.device), placement) as pool:
            for (_, part), _ in pool.map(task, jobs):
                done += part["text"].nbytes
                progress.report(task, done, total)
        parts.write(count, kept)
        progress.tell(task, f"Texts embedded: {len(new):,}. Known already: {len(kept):,}.")
        parts.commit(count + 1)


def _texts(task: Task) -> pa.Table:
    texts = texts_by_length(tables.read(task.inputs["items"]))
    return pa.Table.from_pylist(
        [
            {"item_id": name, "text": text, "key": digest([task.params["embed"], text])}
            for name, text in texts
        ],
        pa.schema(dict.fromkeys(["item_id", "text", "key"], pa.string())),
    )


def _known(task: Task, keys: pa.ChunkedArray) -> pa.Table:
    """Vectors that this model gave to these texts before."""
    found = TEXT_VECTORS.empty_table()
    for snapshot in filter(None, map(tables.latest, task.known_vectors)):
        if len(keys) and "key" in tables.dataset(snapshot).schema.names:
            rows = tables.read(snapshot, TEXT_VECTORS.names).cast(TEXT_VECTORS)
            rows = rows.filter(positions_in(rows["key"], keys) >= 0)
            keys = keys.filter(positions_in(keys, rows["key"]) < 0)
            found = pa.concat_tables([found, rows])
    return found
