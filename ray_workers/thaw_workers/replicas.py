"""Copies of the judge, as Ray actors. A job, and so a query's prompts, stays on one of them."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import ray
from ray.exceptions import RayTaskError
from ray.util import ActorPool

from thaw_core.errors import InputError
from thaw_core.judges import answers
from thaw_core.judges.asking import Asker, Histories
from thaw_core.judges.engine import Engine, start_engine
from thaw_core.settings import Judge
from thaw_core.storage import StoredPath
from thaw_core.tasks import Task
from thaw_workers.placement import Placement, place

Job = TypeVar("Job")
Result = TypeVar("Result")

RESTARTS = 3
COMMIT_SECONDS = 5
QUERIES_PER_JOB = {"transformers": 16, "server": 16, "vllm": 256}
"""Multiples of QUERIES_PER_BATCH. vLLM needs many prompts at once to fill a GPU."""


class Replicas:
    def __init__(self, task: Task, judge: Judge) -> None:
        self.judge, self.path, self.rounds = judge, task.answers, 0
        self.queries_per_job = QUERIES_PER_JOB[judge.engine]
        self.placement = _place(task, judge)
        self._start = partial(_start, judge, task, self.placement)
        self._actors: list[Any] = []
        self._paid = 0

    def __enter__(self) -> Self:
        answers.commit(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        for actor in self._actors:
            ray.kill(actor)
        answers.commit(self.path)

    def map(self, work: Callable[[Asker, Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        """Results in the order in which they come. Each job sees what earlier calls were told."""
        self.rounds += 1
        actor = ray.remote(_Replica).options(
            num_cpus=self.placement.cpus,
            num_gpus=self.placement.gpus,
            scheduling_strategy="SPREAD",
            max_restarts=RESTARTS,
            # Each try fails until Ray has noticed that a node is gone. The restarts bound them.
            max_task_retries=-1,
        )
        while len(self._actors) < min(self.placement.count, len(jobs)):
            self._actors.append(actor.remote(self.path, self.judge, self._start))
        shared, arrived, committed = ray.put(work), [], time.monotonic()
        # The pool gives an actor its next job only when the last is done.
        results = ActorPool(self._actors).map_unordered(
            lambda replica, job: replica.run.remote(self.rounds, [shared], job), jobs
        )
        try:
            for result, files in results:
                arrived += files
                self._paid += sum(file.parquet_metadata().num_rows for file in files)
                if time.monotonic() - committed > COMMIT_SECONDS:
                    answers.commit(self.path, arrived)
                    arrived, committed = [], time.monotonic()
                yield result
        except RayTaskError as error:
            raise error.cause from error
        answers.commit(self.path)

    def baselines(
        self, titles: Sequence[str], typical: Histories, report: Callable[[int, int, str], None]
    ) -> float:
        """Ask for lift's baselines now, or each replica would pay for them. Gives their tokens."""
        size, tokens = self.queries_per_job, 0.0
        starts = range(0, len(titles) if self.judge.asking == "lift" else 0, size)
        jobs = [titles[start : start + size] for start in starts]
        for done, found in enumerate(self.map(partial(Asker.baselines, typical=typical), jobs), 1):
            tokens += sum(answer.tokens for answers in found for answer in answers)
            report(done, len(jobs), "titles")
        return tokens

    def bill(self) -> str:
        """What was asked since the last bill."""
        paid, self._paid = self._paid, 0
        return f"New answers from {self.judge.model}: {paid:,}. Any others were stored already."


class _Replica:
    def __init__(self, path: str, judge: Judge, start: Callable[[], Engine]) -> None:
        self.asker, self.round = Asker(answers.Answers(path, judge), start), 0
        self.work: Callable[[Asker, Any], Any]

    def run(self, round_: int, work: list[Any], job: Any) -> tuple[Any, list[StoredPath]]:
        """`work` is a reference in a list, which Ray leaves to be fetched once for a round."""
        if round_ != self.round:
            self.asker.answers.refresh()
            self.round, self.work = round_, ray.get(work[0])
        self.asker.written = []
        return self.work(self.asker, job), self.asker.written


def _place(task: Task, judge: Judge) -> Placement:
    resources = task.resources
    if judge.engine == "server":  # one, so that the bound on open requests holds
        return replace(place(1), gpus=0)
    if resources.judge_gpus > 1 and judge.engine != "vllm":
        raise InputError(
            "Only vLLM splits a model over several GPUs: install thaw's vllm extra, "
            "or leave resources.judge_gpus at 1."
        )
    return place(resources.actors, cores_each=4, gpus_each=resources.judge_gpus)


def _start(judge: Judge, task: Task, placement: Placement) -> Engine:
    placement.limit_threads()
    return start_engine(judge, task.resources, placement.gpus)
