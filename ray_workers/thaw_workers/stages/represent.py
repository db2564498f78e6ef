"""Represent: compute each item's vectors with the backbone, tuned or untuned."""

from functools import partial

import pyarrow as pa
import torch

from thaw_core.data.arrays import to_lists
from thaw_core.data.catalog import texts_by_length
from thaw_core.hardware.kernels import use_onednn
from thaw_core.similarity.tuning.encoder import TextEncoder
from thaw_core.stages import progress
from thaw_core.stages.parts import Parts
from thaw_core.stages.specs.similarity import RepresentTask
from thaw_core.store.encoders import encoder_folder
from thaw_workers.placement import place_actors
from thaw_workers.pool import Pool

TEXTS_PER_PART, TEXTS_PER_BATCH = 1024, 64
Job = tuple[int, list[tuple[str, str]]]
"""A part's number, and its (item id, text) pairs."""


class RepresentActor:
    """Encode one part's texts, and write the part."""

    def __init__(self, task: RepresentTask, parts: Parts, device: str) -> None:
        settings = task.params.backbone
        if tuned := task.inputs.encoder:
            with encoder_folder(tuned).fetched() as folder:
                encoder = TextEncoder.load(folder, settings.tokens)
        else:
            encoder = TextEncoder(settings)
        self.parts, self.encoder = parts, encoder.to(device).eval()
        if device == "cpu":
            use_onednn(self.encoder)

    def __call__(self, job: Job) -> None:
        number, (ids, texts) = job[0], map(list, zip(*job[1], strict=True))
        starts = range(0, len(texts), TEXTS_PER_BATCH)
        batches = [self.encoder.represent(texts[n : n + TEXTS_PER_BATCH]) for n in starts]
        columns = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        lists = {name: to_lists(values.cpu().numpy()) for name, values in columns.items()}
        self.parts.write(number, pa.table({"item_id": ids} | lists))


def run(tasks: list[RepresentTask]) -> None:
    for task in tasks:
        texts = texts_by_length(task.inputs.items.read())
        parts = Parts(task.outputs.vectors, task.in_scratch("vectors"))
        count = -(-len(texts) // TEXTS_PER_PART)
        jobs = [
            (n, texts[n * TEXTS_PER_PART : (n + 1) * TEXTS_PER_PART]) for n in parts.missing(count)
        ]
        placement = place_actors(task.resources)
        with Pool(partial(RepresentActor, task, parts, placement.device), placement) as pool:
            for done, _ in enumerate(pool.map(task, jobs), start=1):
                progress.report(task, done, len(jobs))
        parts.commit(count)
