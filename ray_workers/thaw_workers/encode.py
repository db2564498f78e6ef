"""Encode: each run's vector for every item and for every moment."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import pyarrow.compute as pc

from thaw_core import progress, tables
from thaw_core.models import stored
from thaw_core.models.catalog import Catalog
from thaw_core.models.encoding import item_rows, query_rows, scorer_rows
from thaw_core.models.recommender import Recommender
from thaw_core.schemas import ITEM_VECTORS, QUERY_VECTORS, SCORER
from thaw_core.tasks import Task
from thaw_workers.placement import place
from thaw_workers.pool import work_through

MOMENTS_PER_PART = 8192


@dataclass(frozen=True)
class Outputs:
    """Part 0 of the queries comes with the only part of the items and of the scorer."""

    task: Task
    count: int

    @property
    def queries(self) -> tables.Parts:
        return tables.Parts(self.task, "query_vectors", QUERY_VECTORS)

    @property
    def items(self) -> tables.Parts:
        return tables.Parts(self.task, "item_vectors", ITEM_VECTORS)

    @property
    def scorer(self) -> tables.Parts:
        return tables.Parts(self.task, "scorer", SCORER)

    def commit(self) -> None:
        self.queries.commit(self.count)
        self.items.commit(1)
        self.scorer.commit(1)


class Encoder:
    """Jobs come run by run, so it holds one model at a time."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.loaded: tuple[Task, Recommender] | None = None

    def __call__(self, job: tuple[Outputs, int]) -> None:
        outputs, number = job
        task = outputs.task
        if self.loaded is None or self.loaded[0] != task:
            run, table = task.params["run"], task.inputs.get("model")
            self.loaded = task, stored.load(run, table, Catalog.read(task), self.device)
        model, draw = self.loaded[1], pc.field("draw")
        if number == 0:
            outputs.items.write(0, item_rows(model))
            outputs.scorer.write(0, scorer_rows(model))
        part = (draw >= number / outputs.count) & (draw < (number + 1) / outputs.count)
        moments = tables.read(task.inputs["moments"], where=part)
        outputs.queries.write(number, query_rows(model, moments))


def run(tasks: list[Task]) -> None:
    jobs = []
    for task in tasks:
        count = tables.dataset(task.inputs["moments"]).count_rows() // MOMENTS_PER_PART + 1
        jobs += [(Outputs(task, count), number) for number in range(count)]
    placement = place(tasks[0].resources.actors, cores_each=4)
    done: Counter[str] = Counter()
    for outputs, _ in work_through(jobs, partial(Encoder, placement.device), placement):
        done[outputs.task.fingerprint] += 1
        progress.report(outputs.task, done[outputs.task.fingerprint], outputs.count)
        if done[outputs.task.fingerprint] == outputs.count:
            outputs.commit()
