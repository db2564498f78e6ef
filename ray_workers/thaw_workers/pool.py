"""A Ray Data pool of actors, each of which loads a model once and takes one job at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import ray.data
from ray import cloudpickle

from thaw_core.errors import InputError
from thaw_workers.placement import Placement

Job = TypeVar("Job")


def work_through(
    jobs: Sequence[Job], start: Callable[[], Callable[[Job], None]], placement: Placement
) -> Iterator[Job]:
    """Yield each job when it is done. `start` runs once in each actor, and gives its worker."""
    if not jobs:
        return
    placement = replace(placement, count=min(placement.count, len(jobs)))
    rows = [{"number": n, "job": cloudpickle.dumps(job)} for n, job in enumerate(jobs)]
    done = ray.data.from_items(rows, override_num_blocks=min(len(rows), 4096)).map(
        _Actor,
        fn_constructor_args=(start, placement),
        compute=ray.data.ActorPoolStrategy(size=placement.count),
        num_cpus=placement.cpus,
        num_gpus=int(placement.has_gpu),
    )
    for batch in done.iter_batches(batch_size=None, prefetch_batches=0):
        for number, refusal in zip(batch["number"], batch["refusal"], strict=True):
            if refusal:
                raise InputError(refusal)
            yield jobs[number]


class _Actor:
    def __init__(self, start: Callable[[], Callable[[Any], None]], placement: Placement) -> None:
        self.start, self.placement = start, placement
        self.work: Callable[[Any], None] | None = None

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        # Ray retries a failed constructor, and wraps any exception beyond recognition. So the
        # model loads here, and a complaint about the input travels as data.
        try:
            if self.work is None:
                self.work = self.start()
                self.placement.limit_threads()
            self.work(cloudpickle.loads(row["job"]))
        except InputError as error:
            return {"number": row["number"], "refusal": str(error)}
        return {"number": row["number"], "refusal": ""}
