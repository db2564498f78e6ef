"""Audit: the judges against users' real next items, and what the full job would cost."""

from functools import partial
from typing import Any

import numpy as np

from thaw_core import progress, tables
from thaw_core.judges.asking import Asker, Histories, Query, Verdicts
from thaw_core.judges.audit import Audit, Heard, Pairs
from thaw_core.judges.blend import TEXT_SIGNALS, TextSimilarity, typical_lists
from thaw_core.judges.costs import costs
from thaw_core.models.catalog import Catalog
from thaw_core.settings import Judge, Sample
from thaw_core.tasks import Task
from thaw_workers.replicas import Replicas


def run(tasks: list[Task]) -> None:
    for task in tasks:
        rows = tables.read(task.inputs["questions"]).sort_by("order").to_pylist()
        catalog = Catalog.read(task)
        similarity, typical = TextSimilarity(catalog), typical_lists(catalog)
        gaps = [similarity.gaps(row["history"], row["candidates"], _pairs(row)) for row in rows]
        pairs = Pairs(
            [row["user_id"] for row in rows for _ in _pairs(row)],
            np.array([row["is_cold"] for row in rows for _ in _pairs(row)], bool),
            np.vstack([np.empty((0, len(TEXT_SIGNALS))), *gaps]),
        )
        queries = [Query(r["history_titles"], r["candidate_titles"], _pairs(r)) for r in rows]
        heard = [
            _hear(task, each["name"], Judge(**each["judge"]), queries[: each["queries"]], typical)
            for each in task.params["judges"]
        ]
        audit = Audit(pairs, heard, task.params["seed"])
        tables.write(task, "blend", audit.blend())
        tables.write(task, "audit", audit.table())


def _pairs(row: dict[str, Any]) -> list[tuple[int, int]]:
    """The real item is the first candidate."""
    return [(0, other) for other in range(1, len(row["candidates"]))]


def _hear(task: Task, name: str, judge: Judge, queries: list[Query], typical: Histories) -> Heard:
    if not queries:
        return Heard(name, judge, [], {})
    with Replicas(task, judge) as replicas:
        titles = sorted({title for query in queries for title in query.candidates})
        baselines, size = replicas.baselines(task, titles, typical), replicas.queries_per_job
        jobs = [(start, queries[start : start + size]) for start in range(0, len(queries), size)]
        found = dict(replicas.map(task, partial(_ask, typical), jobs, "pairs"))
        progress.tell(task, replicas.bill())
    verdicts = [each for start in sorted(found) for each in found[start]]
    splits = [tables.read_counts(task.inputs[name]) for name in ("counts", "served")]
    sample, count = Sample(**task.params["sample"]), replicas.placement.count
    cost = costs(judge, verdicts, baselines / len(titles), sample, splits, count)
    return Heard(name, judge, verdicts, cost)


def _ask(
    typical: Histories, asker: Asker, job: tuple[int, list[Query]]
) -> tuple[int, list[Verdicts]]:
    return job[0], asker.verdicts(job[1], typical)
