"""Audit: test the judges against users' real next items, and project the full job's cost."""

from functools import partial
from typing import Any

import numpy as np

from thaw_core.io import count_rows
from thaw_core.llm.audit import AuditPairs, JudgeAudit, JudgeResult
from thaw_core.llm.blend import TEXT_SIGNALS, TextSimilarity, sample_typical_histories
from thaw_core.llm.costs import SplitSize, estimate_cost
from thaw_core.llm.judge import Histories, JudgeQuery, PairwiseJudge, Verdicts
from thaw_core.settings import Judge
from thaw_core.stages import progress
from thaw_core.stages.specs.training import AuditTask
from thaw_core.store.catalog import read_catalog
from thaw_workers.replicas import JudgeReplicas


def run(tasks: list[AuditTask]) -> None:
    for task in tasks:
        rows = task.inputs.questions.read().sort_by("order").to_pylist()
        catalog = read_catalog(task.inputs.catalog, task.inputs.text_vectors)
        similarity, typical_histories = TextSimilarity(catalog), sample_typical_histories(catalog)
        margins = [
            similarity.margins(row["history"], row["candidates"], _pairs(row)) for row in rows
        ]
        pairs = AuditPairs(
            [row["user_id"] for row in rows for _ in _pairs(row)],
            np.array([row["is_cold"] for row in rows for _ in _pairs(row)], bool),
            np.vstack([np.empty((0, len(TEXT_SIGNALS))), *margins]),
        )
        queries = [JudgeQuery(r["history_titles"], r["candidate_titles"], _pairs(r)) for r in rows]
        results = [
            _run_judge(task, each.name, each.judge, queries[: each.queries], typical_histories)
            for each in task.params.judges
        ]
        audit = JudgeAudit(pairs, results, task.params.seed)
        task.outputs.blend.write(audit.blend_table())
        task.outputs.audit.write(audit.audit_table())


def _pairs(row: dict[str, Any]) -> list[tuple[int, int]]:
    """Pair the real item, which is the first candidate, with each random one."""
    return [(0, other) for other in range(1, len(row["candidates"]))]


def _run_judge(
    task: AuditTask,
    name: str,
    judge: Judge,
    queries: list[JudgeQuery],
    typical_histories: Histories,
) -> JudgeResult:
    if not queries:
        return JudgeResult(name, judge, [], {})
    with JudgeReplicas(task, judge) as replicas:
        titles = sorted({title for query in queries for title in query.candidates})
        baseline_tokens, size = (
            replicas.score_baselines(task, titles, typical_histories),
            replicas.queries_per_job,
        )
        jobs = [(start, queries[start : start + size]) for start in range(0, len(queries), size)]
        by_start = dict(replicas.map(task, partial(_compare_job, typical_histories), jobs, "pairs"))
        progress.tell(task, replicas.usage())
    verdicts = [each for start in sorted(by_start) for each in by_start[start]]
    counts = [task.inputs.counts.read_counts(), task.inputs.served.read_counts()]
    splits = [
        SplitSize(each[count_rows.TRAINING_QUERIES], each[count_rows.COLD_ITEMS]) for each in counts
    ]
    sample, count = task.params.sample, replicas.placement.count
    cost = estimate_cost(judge, verdicts, baseline_tokens / len(titles), sample, splits, count)
    return JudgeResult(name, judge, verdicts, cost)


def _compare_job(
    typical_histories: Histories, pairwise_judge: PairwiseJudge, job: tuple[int, list[JudgeQuery]]
) -> tuple[int, list[Verdicts]]:
    """Judge one job's queries. Its offset is returned too, since jobs finish in any order."""
    return job[0], pairwise_judge.compare(job[1], typical_histories)
