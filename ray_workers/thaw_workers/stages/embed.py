"""Embed: compute a unit-length vector for each item that has text, reusing earlier vectors."""

from functools import partial

import numpy as np
import pyarrow as pa

from thaw_core.data.arrays import positions_in, to_lists
from thaw_core.data.catalog import texts_by_length
from thaw_core.data.hashing import digest
from thaw_core.data.schemas import TEXT_VECTORS
from thaw_core.hardware.kernels import use_onednn
from thaw_core.io import tables
from thaw_core.settings import Embed
from thaw_core.stages import progress
from thaw_core.stages.parts import Parts
from thaw_core.stages.specs.preparing import EmbedTask
from thaw_workers.placement import place_actors
from thaw_workers.pool import Pool

TEXTS_PER_PART = 512


class EmbedActor:
    """Embed one part's texts with a sentence-transformers model, and write the part."""

    def __init__(self, settings: Embed, parts: Parts, device: str) -> None:
        from sentence_transformers import SentenceTransformer  # slow, and only actors need it

        self.parts = parts
        self.model = SentenceTransformer(settings.model, revision=settings.revision, device=device)
        if device == "cpu":
            use_onednn(self.model)

    def __call__(self, job: tuple[int, pa.Table]) -> None:
        number, items = job
        texts = items["text"].to_pylist()
        vectors = self.model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
        self.parts.write(number, items.append_column("vector", to_lists(vectors)))


def run(tasks: list[EmbedTask]) -> None:
    for task in tasks:
        items = _keyed_texts(task)
        cached = _read_cached_vectors(task, items["key"])
        positions = positions_in(items["key"], cached["key"])
        reused = items.filter(positions >= 0).append_column(
            "vector", cached["vector"].take(positions[positions >= 0])
        )
        new = items.filter(positions < 0)
        count, name = -(-len(new) // TEXTS_PER_PART), digest(new["key"].to_pylist())
        # The folder is named for the missing texts: finished parts are valid only for those.
        parts = Parts(task.outputs.text_vectors, task.in_scratch(name))
        rows = np.split(np.arange(len(new)), range(TEXTS_PER_PART, len(new), TEXTS_PER_PART))
        jobs = [(n, new.take(rows[n])) for n in parts.missing(count)]
        placement = place_actors(task.resources)
        total, done = sum(part["text"].nbytes for _, part in jobs), 0
        with Pool(
            partial(EmbedActor, task.params.embed, parts, placement.device), placement
        ) as pool:
            for (_, part), _ in pool.map(task, jobs):
                done += part["text"].nbytes
                progress.report(task, done, total)
        parts.write(count, reused)
        progress.tell(task, f"Texts embedded: {len(new):,}. Known already: {len(reused):,}.")
        parts.commit(count + 1)


def _keyed_texts(task: EmbedTask) -> pa.Table:
    """Return each item's text, with a cache key that hashes the text and the model's settings."""
    encoder = task.params.embed.model_dump()
    texts = texts_by_length(task.inputs.items.read())
    return pa.Table.from_pylist(
        [{"item_id": name, "text": text, "key": digest([encoder, text])} for name, text in texts],
        pa.schema(dict.fromkeys(["item_id", "text", "key"], pa.string())),
    )


def _read_cached_vectors(task: EmbedTask, keys: pa.ChunkedArray) -> pa.Table:
    """Return the vectors that earlier runs stored under any of these keys."""
    cached = TEXT_VECTORS.empty_table()
    for snapshot in filter(None, map(tables.latest, task.known_vectors)):
        if len(keys) and "key" in tables.dataset(snapshot).schema.names:
            rows = tables.read(snapshot, TEXT_VECTORS.names).cast(TEXT_VECTORS)
            rows = rows.filter(positions_in(rows["key"], keys) >= 0)
            keys = keys.filter(positions_in(keys, rows["key"]) < 0)
            cached = pa.concat_tables([cached, rows])
    return cached
