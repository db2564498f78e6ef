"""Audit: the judges against users' real next items, and what the full job would cost."""

from functools import partial
from typing import Any

import numpy as np

from thaw_core.llm.audit import AuditPairs, JudgeAudit, JudgeResult
from thaw_core.llm.blend import TEXT_SIGNALS, TextSimilarity, typical_lists
from thaw_core.llm.costs import costs
from thaw_core.llm.judge import Histories, JudgeQuery, PairwiseJudge, Verdicts
from thaw_core.settings import Judge
from thaw_core.stages import progress
from thaw_core.stages.specs.training import AuditTask
from thaw_core.store.catalog import read_catalog
from thaw_workers.replicas import Replicas


def run(tasks: list[AuditTask]) -> None:
    for task in tasks:
        rows = task.inputs.questions.read().sort_by("order").to_pylist()
        catalog = read_catalog(task.inputs.catalog, task.inputs.text_vectors)
        similarity, typical = TextSimilarity(catalog), typical_lists(catalog)
        gaps = [similarity.gaps(row["history"], row["candidates"], _pairs(row)) for row in rows]
        pairs = AuditPairs(
            [row["user_id"] for row in rows for _ in _pairs(row)],
            np.array([row["is_cold"] for row in rows for _ in _pairs(row)], bool),
            np.vstack([np.empty((0, len(TEXT_SIGNALS))), *gaps]),
        )
        queries = [JudgeQuery(r["history_titles"], r["candidate_titles"], _pairs(r)) for r in rows]
        heard = [
            _hear(task, each.name, each.judge, queries[: each.queries], typical)
            for each in task.params.judges
        ]
        audit = JudgeAudit(pairs, heard, task.params.seed)
        task.outputs.blend.write(audit.blend())
        task.outputs.audit.write(audit.table())


def _pairs(row: dict[str, Any]) -> list[tuple[int, int]]:
    """The real item is the first candidate."""
    return [(0, other) for other in range(1, len(row["candidates"]))]


def _hear(
    task: AuditTask, name: str, judge: Judge, queries: list[JudgeQuery], typical: Histories
) -> JudgeResult:
    if not queries:
        return JudgeResult(name, judge, [], {})
    with Replicas(task, judge) as replicas:
        titles = sorted({title for query in queries for title in query.candidates})
        baselines, size = replicas.baselines(task, titles, typical), replicas.queries_per_job
        jobs = [(start, queries[start : start + size]) for start in range(0, len(queries), size)]
        found = dict(replicas.map(task, partial(_ask, typical), jobs, "pairs"))
        progress.tell(task, replicas.bill())
    verdicts = [each for start in sorted(found) for each in found[start]]
    splits = [task.inputs.counts.read_counts(), task.inputs.served.read_counts()]
    sample, count = task.params.sample, replicas.placement.count
    cost = costs(judge, verdicts, baselines / len(titles), sample, splits, count)
    return JudgeResult(name, judge, verdicts, cost)


def _ask(
    typical: Histories, asker: PairwiseJudge, job: tuple[int, list[JudgeQuery]]
) -> tuple[int, list[Verdicts]]:
    return job[0], asker.verdicts(job[1], typical)
