"""Embed: a unit-length text vector for each item that has any text."""

from functools import partial

import pyarrow as pa

from thaw_core import progress, tables
from thaw_core.models.catalog import item_texts
from thaw_core.schemas import TEXT_VECTORS, to_lists
from thaw_core.settings import Embed
from thaw_core.tasks import Task
from thaw_workers.placement import place
from thaw_workers.pool import work_through

TEXTS_PER_PART = 512


class Encoder:
    def __init__(self, parts: tables.Parts, device: str) -> None:
        from sentence_transformers import SentenceTransformer  # slow, and only actors need it

        settings = Embed(**parts.task.params["embed"])
        self.parts = parts
        self.model = SentenceTransformer(settings.model, revision=settings.revision, device=device)

    def __call__(self, job: tuple[int, list[tuple[str, str]]]) -> None:
        number, items = job
        ids, texts = map(list, zip(*items, strict=True))
        vectors = self.model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
        self.parts.write(number, pa.table({"item_id": ids, "vector": to_lists(vectors)}))


def run(tasks: list[Task]) -> None:
    for task in tasks:
        rows = tables.read(task.inputs["items"])
        items = zip(rows["item_id"].to_pylist(), item_texts(rows), strict=True)
        # By length for little padding, then by id so that the batches are always the same.
        texts = sorted((item for item in items if item[1]), key=lambda item: (len(item[1]), item))
        count = -(-len(texts) // TEXTS_PER_PART)
        parts = tables.Parts(task, "text_vectors", TEXT_VECTORS)
        jobs = [
            (n, texts[n * TEXTS_PER_PART : (n + 1) * TEXTS_PER_PART]) for n in parts.missing(count)
        ]
        placement = place(task.resources.actors, cores_each=4)
        finished = work_through(jobs, partial(Encoder, parts, placement.device), placement)
        total, done = sum(len(text) for _, part in jobs for _, text in part), 0
        for _, part in finished:
            done += sum(len(text) for _, text in part)
            progress.report(task, done, total)
        parts.commit(count)
