"""A pool of Ray actors that each load a model once, and then run one job at a time.

A job goes only to an actor that is up, and is moved to another if that actor is lost. Ray's own
pools would wait for the lost actor to restart, which never happens if no GPU is free.

On a local Ray's CPUs, an actor drops its model at the end, and waits for the next pool.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from thaw_core.settings import Resources
from thaw_core.stages import progress
from thaw_core.stages.task import Task
from thaw_workers.placement import Placement, place_actors, shrink

Job = TypeVar("Job")
Result = TypeVar("Result")
AnyTask = TypeVar("AnyTask", bound=Task)

RESTARTS = 3
"""How often one actor may be replaced without finishing a job in between."""

_idle: list[tuple[float, Any]] = []
"""The actors that wait for the next pool, each with the CPUs that it reserves."""


@dataclass
class _ActorSlot:
    actor: Any
    pending: ray.ObjectRef | None
    """The actor's readiness or its job's result. None while it is idle."""
    jobs: tuple[Any, ...] = ()
    """The job that it is running, if any."""
    failures: int = 0


def warm_up() -> None:
    """Start an actor that imports torch, so that the first pool finds it ready."""
    placement = place_actors(Resources())
    if placement.is_kept and not _idle and not ray.cluster_resources().get("GPU"):
        _idle.append((placement.cpus, actor := _new_actor(placement)))
        actor.assign.remote(None, placement)


def run_in_actors(tasks: list[AnyTask], work: Callable[[AnyTask], Result]) -> list[Result]:
    """Call `work` for each task in an actor, on CPUs. Only `work` itself should import torch.

    Return the results in the order in which they came.
    """
    with Pool(lambda: work, place_actors(tasks[0].resources, gpus_each=0)) as pool:
        return [result for _, result in pool.map(tasks[0], tasks)]


class Pool(Generic[Job, Result]):
    """Run jobs on actors. Use it as a context manager, which frees the actors at the end.

    Args:
        start: Runs once in each actor, and returns the function that does a job.
        placement: How many actors there may be, and their resources.
        leaves_state: Whether `start` changes its process for good, so that the actors must end.
    """

    def __init__(
        self,
        start: Callable[[], Callable[[Job], Result]],
        placement: Placement,
        leaves_state: bool = False,
    ) -> None:
        self.start, self.placement = start, placement
        self.keeps_actors = placement.is_kept and not leaves_state
        self._slots: list[_ActorSlot] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for slot in self._slots:
            if self.keeps_actors and slot.pending is None:
                slot.actor.release.remote()
                _idle.append((self.placement.cpus, slot.actor))
            else:
                ray.kill(slot.actor)

    def map(self, task: Task, jobs: Iterable[Job]) -> Iterator[tuple[Job, Result]]:
        """Yield each job with its result, as they finish. A job's exception is raised here."""
        queue, slots = deque(jobs), self._slots
        while len(slots) < min(self.placement.count, len(queue)):
            slots.append(_ActorSlot(*self._assign(self._idle_or_new_actor())))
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
                slot.actor, slot.pending = self._assign(_new_actor(self.placement))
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

    def _idle_or_new_actor(self) -> Any:
        """An idle actor may have ended, and is then replaced like any that is lost."""
        while _idle:
            cpus, actor = _idle.pop()
            if self.placement.is_kept and cpus == self.placement.cpus:
                return actor
            ray.kill(actor)
        return _new_actor(self.placement)

    def _assign(self, actor: Any) -> tuple[Any, ray.ObjectRef]:
        return actor, actor.assign.remote(self.start, self.placement)


def _new_actor(placement: Placement) -> Any:
    actor_class = ray.remote(_Actor).options(
        num_cpus=placement.cpus, num_gpus=placement.gpus, scheduling_strategy="SPREAD"
    )
    return actor_class.remote()


class _Actor:
    work: Callable[[Any], Any] | None = None

    def assign(self, start: Any, placement: Placement) -> None:
        self.start, self.placement = start, placement
        placement.limit_threads()

    def run(self, job: Any) -> Any:
        if self.work is None:
            self.work = self.start()
            self.placement.limit_threads()  # again, for the libraries that `start` has loaded
        return self.work(job)

    def release(self) -> None:
        self.start = self.work = None
        if not shrink():
            ray.actor.exit_actor()
