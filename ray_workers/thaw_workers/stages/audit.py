"""Audit: test the judges against users' real next items, and project the full job's cost."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from thaw_core.data.arrays import positions_in
from thaw_core.data.ragged import Ragged
from thaw_core.io import count_rows
from thaw_core.llm.audit import AuditPairs, JudgeAudit, JudgeResult
from thaw_core.llm.blend import TEXT_SIGNALS, TextSimilarity
from thaw_core.llm.costs import SplitSize, estimate_cost
from thaw_core.llm.judge import JudgeQuery, PairwiseJudge, Verdicts
from thaw_core.settings import Judge
from thaw_core.settings.runs import NO_LLM
from thaw_core.stages import progress
from thaw_core.stages.specs.training import AuditTask
from thaw_core.store import models
from thaw_core.store.audit import audit_scope, earlier_audit_stands
from thaw_core.store.catalog import read_catalog
from thaw_workers.pool import run_in_actors
from thaw_workers.replicas import JudgeReplicas


def run(tasks: list[AuditTask]) -> None:
    for task in tasks:
        (_keep_earlier if earlier_audit_stands(task) else _audit)(task)


def _keep_earlier(task: AuditTask) -> None:
    inputs, outputs = task.inputs, task.outputs
    assert inputs.earlier_audit and inputs.earlier_scope
    progress.tell(task, "The last audit stands: its judge is the same, and its catalog much alike.")
    outputs.blend.write(outputs.blend.SCHEMA.empty_table())
    outputs.audit_scope.write(inputs.earlier_scope.read())
    outputs.audit.write(inputs.earlier_audit.read())


def _audit(task: AuditTask) -> None:
    rows = task.inputs.questions.read().sort_by("order").to_pylist()
    similarity = TextSimilarity(read_catalog(task.inputs.catalog, task.inputs.text_vectors))
    margins = [similarity.margins(row["history"], row["candidates"], _pairs(row)) for row in rows]
    pairs = AuditPairs(
        [row["user_id"] for row in rows for _ in _pairs(row)],
        np.array([row["is_cold"] for row in rows for _ in _pairs(row)], bool),
        np.vstack([np.empty((0, len(TEXT_SIGNALS))), *margins]),
        run_in_actors([task], _model_margins)[0] if task.inputs.model and rows else None,
    )
    queries = [JudgeQuery(r["history_titles"], r["candidate_titles"], _pairs(r)) for r in rows]
    results = [
        _run_judge(task, each.name, each.judge, queries[: each.queries])
        for each in task.params.judges
    ]
    audit = JudgeAudit(pairs, results, task.params.seed)
    task.outputs.blend.write(audit.blend_table())
    task.outputs.audit_scope.write(audit_scope(task))
    task.outputs.audit.write(audit.audit_table())


def _model_margins(task: AuditTask) -> NDArray:
    """For each pair, the model's score of the real item less that of the random one.

    The model reads the user's whole request, as it does when it ranks.
    """
    inputs, request = task.inputs, ["user_id", "timestamp"]
    assert inputs.moments
    questions = inputs.questions.read().sort_by("order")
    is_asked = pc.field("user_id").isin(questions["user_id"]) & ~pc.field("is_probe")
    requests = inputs.moments.read([*request, "history"], is_asked)
    numbered = requests.select(request).append_column("row", [np.arange(len(requests))])
    rows = questions.select(["order", *request]).join(numbered, request).sort_by("order")["row"]
    catalog = read_catalog(inputs.catalog, inputs.text_vectors)
    model = models.load(NO_LLM, inputs.model, catalog)
    histories = Ragged.from_arrow(requests["history"].take(rows))
    queries = model.query_vectors(questions["user_id"].to_pylist(), histories)
    shown = Ragged.of(
        positions_in(pc.list_flatten(questions["candidates"]), catalog.ids),
        pc.list_value_length(questions["candidates"]).to_numpy(),
    )
    scores = (queries[shown.owners] * model.item_block(shown.values)).sum(axis=1)
    return (scores[shown.offsets[shown.owners]] - scores)[shown.positions > 0]


def _pairs(row: dict[str, Any]) -> list[tuple[int, int]]:
    """Pair the real item, which is the first candidate, with each random one."""
    return [(0, other) for other in range(1, len(row["candidates"]))]


def _run_judge(task: AuditTask, name: str, judge: Judge, queries: list[JudgeQuery]) -> JudgeResult:
    if not queries:
        return JudgeResult(name, judge, [], {})
    with JudgeReplicas(task, judge) as replicas:
        titles = sorted({title for query in queries for title in query.candidates})
        baseline_tokens, size = replicas.score_baselines(task, titles), replicas.queries_per_job
        jobs = [(start, queries[start : start + size]) for start in range(0, len(queries), size)]
        by_start = dict(replicas.map(task, _compare_job, jobs, "pairs"))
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
    pairwise_judge: PairwiseJudge, job: tuple[int, list[JudgeQuery]]
) -> tuple[int, list[Verdicts]]:
    """Judge one job's queries. Its offset is returned too, since jobs finish in any order."""
    return job[0], pairwise_judge.compare(job[1])
