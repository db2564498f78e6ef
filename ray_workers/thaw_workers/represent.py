"""Represent: each item's vector from the backbone, tuned or as it is."""

from functools import partial

import pyarrow as pa
import torch

from thaw_core import progress, tables
from thaw_core.kernels import use_onednn
from thaw_core.models.catalog import texts_by_length
from thaw_core.schemas import to_lists
from thaw_core.settings import Backbone
from thaw_core.tasks import Task
from thaw_core.tuning.encoder import Encoder
from thaw_core.tuning.tuner import folder_of
from thaw_workers.placement import place_actors
from thaw_workers.pool import Pool

TEXTS_PER_PART, TEXTS_PER_BATCH = 1024, 64
VECTORS = pa.schema(
    {"item_id": pa.string(), **dict.fromkeys(["vector", "spread", "first"], pa.list_(pa.float32()))}
)
Job = tuple[int, list[tuple[str, str]]]
"""A part's number, and its ids with their texts."""


class Representer:
    def __init__(self, parts: tables.Parts, device: str) -> None:
        settings = Backbone(**parts.task.params["backbone"])
        if tuned := parts.task.inputs.get("encoder"):
            with folder_of(tuned).fetched() as folder:
                encoder = Encoder.load(folder, settings.tokens)
        else:
            encoder = Encoder(settings)
        self.parts, self.encoder = parts, encoder.to(device).eval()
        if device == "cpu":
            use_onednn(self.encoder)

    def __call__(self, job: Job) -> None:
        number, (ids, texts) = job[0], map(list, zip(*job[1], strict=True))
        starts = range(0, len(texts), TEXTS_PER_BATCH)
        found = [self.encoder.represent(texts[n : n + TEXTS_PER_BATCH]) for n in starts]
        columns = {name: torch.cat([batch[name] for batch in found]) for name in found[0]}
        lists = {name: to_lists(values.cpu().numpy()) for name, values in columns.items()}
        self.parts.write(number, pa.table({"item_id": ids} | lists))


def run(tasks: list[Task]) -> None:
    for task in tasks:
        texts = texts_by_length(tables.read(task.inputs["items"]))
        parts = tables.Parts(task, "vectors", VECTORS)
        count = -(-len(texts) // TEXTS_PER_PART)
        jobs = [
            (n, texts[n * TEXTS_PER_PART : (n + 1) * TEXTS_PER_PART]) for n in parts.missing(count)
        ]
        placement = place_actors(task.resources)
        with Pool(partial(Representer, parts, placement.device), placement) as pool:
            for done, _ in enumerate(pool.map(task, jobs), start=1):
                progress.report(task, done, len(jobs))
        parts.commit(count)
