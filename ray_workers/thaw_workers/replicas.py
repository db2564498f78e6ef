"""Run replicas of the judge as Ray actors. All the prompts of a job stay on one replica."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import ray

from thaw_core.errors import InputError
from thaw_core.hardware.devices import half_precision
from thaw_core.io.storage import StoredPath
from thaw_core.llm import cache
from thaw_core.llm.backends.base import LLMBackend, start_backend
from thaw_core.llm.judge import PairwiseJudge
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
TITLES_PER_QUERY = 8
"""About how many baselines take as long as a query."""


class JudgeReplicas:
    """A pool of judges that share the response cache. Use it as a context manager.

    Replicas only write files of responses. This object commits them to the cache's table.
    """

    def __init__(self, task: Task, judge: Judge) -> None:
        self.placement = _place(task, judge)
        if judge.dtype == "auto":  # a cluster's GPUs are not known until now
            dtype = half_precision(self.placement.devices) if self.placement.has_gpu else "float32"
            judge = judge.model_copy(update={"dtype": dtype})
        self.judge, self.path, self.rounds = judge, task.answers, 0
        self.queries_per_job = QUERIES_PER_JOB[judge.engine]
        start = partial(start_backend, judge, task.resources, self.placement.gpus)
        replica = partial(_Replica, self.path, judge, start)
        self._pool = Pool(replica, self.placement, leaves_state=judge.engine == "vllm")
        self._new_responses = 0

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
        """Run `work(judge, job)` for each job, and yield the results as they finish.

        Each call is a new round, in which the replicas see the responses of all earlier rounds.
        `unit` is what the progress display calls the work.
        """
        self.rounds += 1
        work_ref, uncommitted, committed_at = ray.put(work), [], time.monotonic()
        finished = self._pool.map(task, [(self.rounds, work_ref, job) for job in jobs])
        for done, (_, (result, files)) in enumerate(finished, start=1):
            uncommitted += files
            self._new_responses += sum(file.parquet_metadata().num_rows for file in files)
            if time.monotonic() - committed_at > COMMIT_SECONDS:
                cache.commit(self.path, uncommitted)
                uncommitted, committed_at = [], time.monotonic()
            progress.report(task, done, len(jobs), unit)
            yield result
        cache.commit(self.path)

    def score_baselines(self, task: Task, titles: Sequence[str]) -> float:
        """Cache lift's baselines for these titles, and return the number of tokens they took.

        Doing this in a round of its own stops every replica from computing the same baselines.
        """
        size = self.queries_per_job * TITLES_PER_QUERY
        starts = range(0, len(titles) if self.judge.asking == "lift" else 0, size)
        jobs = [titles[start : start + size] for start in starts]
        results = self.map(task, PairwiseJudge.score_baselines, jobs, "titles")
        return sum(answer.tokens for answers in results for answer in answers)

    def usage(self) -> str:
        """Return a message that counts the new responses since the last call."""
        count, self._new_responses = self._new_responses, 0
        return f"New answers from {self.judge.model}: {count:,}. Any others were stored already."


class _Replica:
    def __init__(self, path: str, judge: Judge, start: Callable[[], LLMBackend]) -> None:
        self.pairwise_judge, self.round = PairwiseJudge(cache.ResponseCache(path, judge), start), 0
        self.work: Callable[[PairwiseJudge, Any], Any]

    def __call__(self, request: tuple[int, ray.ObjectRef, Any]) -> tuple[Any, list[StoredPath]]:
        """Run one job, and return its result and the response files that it wrote.

        `work` can be large, so it is fetched from the object store only once in a round.
        """
        import torch  # takes seconds, which the driver can save

        round_, work, job = request
        if round_ != self.round:
            self.pairwise_judge.cache.refresh()
            self.round, self.work = round_, ray.get(work)
        self.pairwise_judge.written = []
        try:
            return self.work(self.pairwise_judge, job), self.pairwise_judge.written
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"{self.pairwise_judge.judge.model} does not fit in the GPU's free memory: "
                "set judge.model to a smaller model, split it with resources.judge_gpus, "
                "or set profile=cpu."
            ) from error


def _place(task: Task, judge: Judge) -> Placement:
    resources = task.resources
    if judge.engine == "server":  # a single replica, so that the limit on open requests holds
        return place(1, gpus_each=0)
    if resources.judge_gpus > 1 and judge.engine != "vllm":
        raise InputError(
            "Only vLLM splits a model over several GPUs: install thaw's vllm extra, "
            "or leave resources.judge_gpus at 1."
        )
    return place_actors(resources, resources.judge_gpus)
