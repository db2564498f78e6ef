"""Copies of the judge, as Ray actors. A job, and so a query's prompts, stays on one of them."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import ray
import torch

from thaw_core.errors import InputError
from thaw_core.hardware.devices import half_precision
from thaw_core.io.storage import StoredPath
from thaw_core.llm import cache
from thaw_core.llm.backends.base import LLMBackend, start_engine
from thaw_core.llm.judge import Histories, PairwiseJudge
from thaw_core.settings import Judge
from thaw_core.stages import progress
from thaw_core.stages.task import Task
from thaw_workers.placement import Placement, place, place_actors
from thaw_workers.pool import Pool

Job = TypeVar("Job")
Result = TypeVar("Result")

COMMIT_SECONDS = 5
QUERIES_PER_JOB = {"transformers": 16, "server": 16, "vllm": 256}
"""Multiples of QUERIES_PER_BATCH. vLLM needs many prompts at once to fill a GPU."""


class Replicas:
    def __init__(self, task: Task, judge: Judge) -> None:
        self.placement = _place(task, judge)
        if judge.dtype == "auto":  # a cluster's GPUs are not known until now
            dtype = half_precision(self.placement.devices) if self.placement.has_gpu else "float32"
            judge = judge.model_copy(update={"dtype": dtype})
        self.judge, self.path, self.rounds = judge, task.answers, 0
        self.queries_per_job = QUERIES_PER_JOB[judge.engine]
        start = partial(start_engine, judge, task.resources, self.placement.gpus)
        self._pool = Pool(partial(_Replica, self.path, judge, start), self.placement)
        self._paid = 0

    def __enter__(self) -> Self:
        cache.commit(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.__exit__()
        cache.commit(self.path)

    def map(
        self,
        task: Task,
        work: Callable[[PairwiseJudge, Job], Result],
        jobs: Sequence[Job],
        unit: str,
    ) -> Iterator[Result]:
        """Results in the order in which they come. Each job sees what earlier calls were told."""
        self.rounds += 1
        shared, arrived, committed = ray.put(work), [], time.monotonic()
        ended = self._pool.map(task, [(self.rounds, shared, job) for job in jobs])
        for done, (_, (result, files)) in enumerate(ended, start=1):
            arrived += files
            self._paid += sum(file.parquet_metadata().num_rows for file in files)
            if time.monotonic() - committed > COMMIT_SECONDS:
                cache.commit(self.path, arrived)
                arrived, committed = [], time.monotonic()
            progress.report(task, done, len(jobs), unit)
            yield result
        cache.commit(self.path)

    def baselines(self, task: Task, titles: Sequence[str], typical: Histories) -> float:
        """Ask for lift's baselines now, or each replica would pay for them. Gives their tokens."""
        size = self.queries_per_job
        starts = range(0, len(titles) if self.judge.asking == "lift" else 0, size)
        jobs = [titles[start : start + size] for start in starts]
        found = self.map(task, partial(PairwiseJudge.baselines, typical=typical), jobs, "titles")
        return sum(answer.tokens for lists in found for answers in lists for answer in answers)

    def bill(self) -> str:
        """What was asked since the last bill."""
        paid, self._paid = self._paid, 0
        return f"New answers from {self.judge.model}: {paid:,}. Any others were stored already."


class _Replica:
    def __init__(self, path: str, judge: Judge, start: Callable[[], LLMBackend]) -> None:
        self.asker, self.round = PairwiseJudge(cache.ResponseCache(path, judge), start), 0
        self.work: Callable[[PairwiseJudge, Any], Any]

    def __call__(self, order: tuple[int, ray.ObjectRef, Any]) -> tuple[Any, list[StoredPath]]:
        """The work is large, and is fetched once for a round."""
        round_, work, job = order
        if round_ != self.round:
            self.asker.answers.refresh()
            self.round, self.work = round_, ray.get(work)
        self.asker.written = []
        try:
            return self.work(self.asker, job), self.asker.written
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"{self.asker.judge.model} does not fit in the GPU's free memory: set judge.model "
                "to a smaller model, split it with resources.judge_gpus, or set profile=cpu."
            ) from error


def _place(task: Task, judge: Judge) -> Placement:
    resources = task.resources
    if judge.engine == "server":  # one, so that the bound on open requests holds
        return place(1, gpus_each=0)
    if resources.judge_gpus > 1 and judge.engine != "vllm":
        raise InputError(
            "Only vLLM splits a model over several GPUs: install thaw's vllm extra, "
            "or leave resources.judge_gpus at 1."
        )
    return place_actors(resources, resources.judge_gpus)
