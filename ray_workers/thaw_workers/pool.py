"""A pool of Ray actors that each load a model once, and then run one job at a time.

A job goes only to an actor that is up, and is moved to another if that actor is lost. Ray's own
pools would wait for the lost actor to restart, which never happens if no GPU is free.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from thaw_core.stages import progress
from thaw_core.stages.task import Task
from thaw_workers.placement import Placement

Job = TypeVar("Job")
Result = TypeVar("Result")

RESTARTS = 3
"""How often one actor may be replaced without finishing a job in between."""


@dataclass
class _ActorSlot:
    actor: Any
    pending: ray.ObjectRef | None
    """The actor's readiness or its job's result. None while it is idle."""
    jobs: tuple[Any, ...] = ()
    """The job that it is running, if any."""
    failures: int = 0


class Pool(Generic[Job, Result]):
    """Run jobs on actors. Use it as a context manager, which kills the actors at the end.

    Args:
        start: Runs once in each actor, and returns the function that does a job.
        placement: How many actors there may be, and their resources.
    """

    def __init__(self, start: Callable[[], Callable[[Job], Result]], placement: Placement) -> None:
        self.start, self.placement = start, placement
        self._slots: list[_ActorSlot] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for slot in self._slots:
            ray.kill(slot.actor)

    def map(self, task: Task, jobs: Iterable[Job]) -> Iterator[tuple[Job, Result]]:
        """Yield each job with its result, as they finish. A job's exception is raised here."""
        queue, slots = deque(jobs), self._slots
        while len(slots) < min(self.placement.count, len(queue)):
            slots.append(_ActorSlot(*self._new_actor()))
        while self._assign_jobs(queue) or queue:
            awaited = {slot.pending: slot for slot in slots if slot.pending}
            is_stalled = not any(slot.jobs for slot in slots)
            if is_stalled:
                progress.show(task, "waiting for Ray to start a worker")
            (pending,), _ = ray.wait(list(awaited))
            if is_stalled:
                progress.show(task, "")
            slot = awaited[pending]
            assigned, slot.jobs, slot.pending = slot.jobs, (), None
            try:
                result = ray.get(pending)
            except RayTaskError as error:
                raise error.cause from error
            except (RayActorError, OutOfMemoryError, ObjectLostError):
                slot.failures += 1
                if slot.failures > RESTARTS:
                    raise
                ray.kill(slot.actor)
                slot.actor, slot.pending = self._new_actor()
                queue.extendleft(assigned)
                continue
            for job in assigned:
                slot.failures = 0
                self._assign_jobs(queue)  # keep the actor busy while the caller runs
                yield job, result

    def _assign_jobs(self, queue: deque[Job]) -> bool:
        """Give jobs to the idle actors, and return whether any actor is running a job."""
        for slot in self._slots:
            if queue and slot.pending is None:
                slot.jobs = (queue.popleft(),)
                slot.pending = slot.actor.run.remote(*slot.jobs)
        return any(slot.jobs for slot in self._slots)

    def _new_actor(self) -> tuple[Any, ray.ObjectRef]:
        placement = self.placement
        actor_class = ray.remote(_Actor).options(
            num_cpus=placement.cpus, num_gpus=placement.gpus, scheduling_strategy="SPREAD"
        )
        actor: Any = actor_class.remote(self.start, placement)
        return actor, actor.__ray_ready__.remote()


class _Actor:
    def __init__(self, start: Callable[[], Callable[[Any], Any]], placement: Placement) -> None:
        self.start, self.placement = start, placement
        self.work: Callable[[Any], Any] | None = None

    def run(self, job: Any) -> Any:
        # Not in the constructor: Ray would report an error there as the actor's death.
        if self.work is None:
            self.work = self.start()
            self.placement.limit_threads()
        return self.work(job)
