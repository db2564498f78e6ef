"""Encode: each run's vector for every item and for every moment."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import pyarrow.compute as pc
import pyarrow.dataset as ds

from thaw_core.models.encoding import ITEMS_PER_PART, item_parts, query_rows, scorer_rows
from thaw_core.models.recommender import Recommender
from thaw_core.stages import progress
from thaw_core.stages.parts import Parts
from thaw_core.stages.specs.ranking import EncodeTask
from thaw_core.store import models
from thaw_core.store.catalog import read_catalog
from thaw_workers.placement import place_actors
from thaw_workers.pool import Pool

MOMENTS_PER_PART = 8192


@dataclass(frozen=True)
class EncodeParts:
    """Part 0 of the queries comes with the items and the scorer."""

    task: EncodeTask
    count: int
    share: float
    """The parts divide the users whose hash is below this."""
    item_count: int

    @property
    def queries(self) -> Parts:
        return Parts(self.task.outputs.query_vectors, self.task.in_scratch("query_vectors"))

    @property
    def items(self) -> Parts:
        return Parts(self.task.outputs.item_vectors, self.task.in_scratch("item_vectors"))

    @property
    def scorer(self) -> Parts:
        return Parts(self.task.outputs.scorer, self.task.in_scratch("scorer"))

    def commit(self) -> None:
        self.queries.commit(self.count)
        self.items.commit(-(-self.item_count // ITEMS_PER_PART))
        self.scorer.commit(1)


class EncodeActor:
    """Jobs come run by run, so it holds one model at a time."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.loaded: tuple[EncodeTask, Recommender, ds.Dataset] | None = None

    def __call__(self, job: tuple[EncodeParts, int]) -> None:
        outputs, number = job
        task = outputs.task
        if self.loaded is None or self.loaded[0] != task:
            self.loaded = None  # free the last model first
            run, table = task.params.run, task.inputs.model
            model = models.load(
                run,
                table,
                read_catalog(task.inputs.catalog, task.inputs.text_vectors),
                self.device,
                blended=task.params.blended,
            )
            self.loaded = task, model, task.inputs.moments.dataset()
        (_, model, moments), draw = self.loaded, pc.field("draw")
        if number == 0:
            for n, rows in enumerate(item_parts(model, outputs.item_count)):
                outputs.items.write(n, rows)
            outputs.scorer.write(0, scorer_rows(model))
        low, high = (outputs.share * (n / outputs.count) for n in (number, number + 1))
        part = (draw >= low) & (draw < high)
        outputs.queries.write(number, query_rows(model, moments.to_table(filter=part)))


def run(tasks: list[EncodeTask]) -> None:
    jobs = []
    for task in tasks:
        total = max(1, task.inputs.moments.dataset().count_rows())
        wanted = min(total, task.params.most_moments or total)
        count, items = wanted // MOMENTS_PER_PART + 1, task.inputs.catalog.dataset().count_rows()
        outputs = EncodeParts(task, count, wanted / total, items)
        jobs += [(outputs, number) for number in range(count)]
    placement = place_actors(tasks[0].resources)
    done: Counter[str] = Counter()
    with Pool(partial(EncodeActor, placement.device), placement) as pool:
        for (outputs, _), _ in pool.map(tasks[0], jobs):
            done[outputs.task.fingerprint] += 1
            progress.report(outputs.task, done[outputs.task.fingerprint], outputs.count)
            if done[outputs.task.fingerprint] == outputs.count:
                outputs.commit()
