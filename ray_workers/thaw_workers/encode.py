"""Encode: each run's vector for every item and for every moment."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import pyarrow.compute as pc
import pyarrow.dataset as ds

from thaw_core import progress, tables
from thaw_core.models import stored
from thaw_core.models.catalog import Catalog
from thaw_core.models.encoding import ITEMS_PER_PART, item_parts, query_rows, scorer_rows
from thaw_core.models.recommender import Recommender
from thaw_core.schemas import ITEM_VECTORS, QUERY_VECTORS, SCORER
from thaw_core.tasks import Task
from thaw_workers.placement import place_actors
from thaw_workers.pool import Pool

MOMENTS_PER_PART = 8192


@dataclass(frozen=True)
class Outputs:
    """Part 0 of the queries comes with the items and the scorer."""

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
        items = tables.dataset(self.task.inputs["catalog"]).count_rows()
        self.items.commit(-(-items // ITEMS_PER_PART))
        self.scorer.commit(1)


class Encoder:
    """Jobs come run by run, so it holds one model at a time."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.loaded: tuple[Task, Recommender, ds.Dataset] | None = None

    def __call__(self, job: tuple[Outputs, int]) -> None:
        outputs, number = job
        task = outputs.task
        if self.loaded is None or self.loaded[0] != task:
            run, table = task.params["run"], task.inputs.get("model")
            model = stored.load(run, table, Catalog.read(task), self.device)
            self.loaded = task, model, tables.dataset(task.inputs["moments"])
        (_, model, moments), draw = self.loaded, pc.field("draw")
        if number == 0:
            for n, rows in enumerate(item_parts(model)):
                outputs.items.write(n, rows)
            outputs.scorer.write(0, scorer_rows(model))
        part = (draw >= number / outputs.count) & (draw < (number + 1) / outputs.count)
        outputs.queries.write(number, query_rows(model, moments.to_table(filter=part)))


def run(tasks: list[Task]) -> None:
    jobs = []
    for task in tasks:
        count = tables.dataset(task.inputs["moments"]).count_rows() // MOMENTS_PER_PART + 1
        jobs += [(Outputs(task, count), number) for number in range(count)]
    placement = place_actors(tasks[0].resources)
    done: Counter[str] = Counter()
    with Pool(partial(Encoder, placement.device), placement) as pool:
        for (outputs, _), _ in pool.map(tasks[0], jobs):
            done[outputs.task.fingerprint] += 1
            progress.report(outputs.task, done[outputs.task.fingerprint], outputs.count)
            if done[outputs.task.fingerprint] == outputs.count:
                outputs.commit()
