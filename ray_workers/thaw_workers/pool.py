"""Actors that each load a model once, and then take one job at a time.

A job goes only to an actor that is up, and to another if that one is lost. Ray's own pools would
wait for the lost one to restart, for which a cluster of full GPUs has no room.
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
"""Of one actor, with no job finished in between."""


@dataclass
class _Seat:
    actor: Any
    answer: ray.ObjectRef | None
    """What is awaited of it: that it is up, or its job's result."""
    held: tuple[Any, ...] = ()
    """Its job, if it has one."""
    losses: int = 0


class Pool(Generic[Job, Result]):
    def __init__(self, start: Callable[[], Callable[[Job], Result]], placement: Placement) -> None:
        """`start` runs once in each actor, and gives its worker."""
        self.start, self.placement = start, placement
        self._seats: list[_Seat] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for seat in self._seats:
            ray.kill(seat.actor)

    def map(self, task: Task, jobs: Iterable[Job]) -> Iterator[tuple[Job, Result]]:
        """Each job with its result, in the order in which they end."""
        queue, seats = deque(jobs), self._seats
        while len(seats) < min(self.placement.count, len(queue)):
            seats.append(_Seat(*self._new_actor()))
        while self._hand_out(queue) or queue:
            awaited = {seat.answer: seat for seat in seats if seat.answer}
            is_stalled = not any(seat.held for seat in seats)
            if is_stalled:
                progress.show(task, "waiting for Ray to start a worker")
            (answer,), _ = ray.wait(list(awaited))
            if is_stalled:
                progress.show(task, "")
            seat = awaited[answer]
            held, seat.held, seat.answer = seat.held, (), None
            try:
                result = ray.get(answer)
            except RayTaskError as error:
                raise error.cause from error
            except (RayActorError, OutOfMemoryError, ObjectLostError):
                seat.losses += 1
                if seat.losses > RESTARTS:
                    raise
                ray.kill(seat.actor)
                seat.actor, seat.answer = self._new_actor()
                queue.extendleft(held)
                continue
            for job in held:
                seat.losses = 0
                self._hand_out(queue)  # so that it works while the caller does
                yield job, result

    def _hand_out(self, queue: deque[Job]) -> bool:
        """Give the idle actors jobs. Says whether any actor has one."""
        for seat in self._seats:
            if queue and seat.answer is None:
                seat.held = (queue.popleft(),)
                seat.answer = seat.actor.run.remote(*seat.held)
        return any(seat.held for seat in self._seats)

    def _new_actor(self) -> tuple[Any, ray.ObjectRef]:
        placement = self.placement
        kind = ray.remote(_Actor).options(
            num_cpus=placement.cpus, num_gpus=placement.gpus, scheduling_strategy="SPREAD"
        )
        actor: Any = kind.remote(self.start, placement)
        return actor, actor.__ray_ready__.remote()


class _Actor:
    def __init__(self, start: Callable[[], Callable[[Any], Any]], placement: Placement) -> None:
        self.start, self.placement = start, placement
        self.work: Callable[[Any], Any] | None = None

    def run(self, job: Any) -> Any:
        # Not in the constructor, whose errors Ray reports as a death.
        if self.work is None:
            self.work = self.start()
            self.placement.limit_threads()
        return self.work(job)
