"""Judge: a preference for each pair, from the LLM alone and from the blend that it is part of."""

from dataclasses import dataclass
from itertools import combinations, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import expit

from thaw_core.data.schemas import PREFERENCES
from thaw_core.llm.blend import TEXT_SIGNALS, TextSimilarity, typical_lists
from thaw_core.llm.judge import SIGNALS, Histories, JudgeQuery, PairwiseJudge
from thaw_core.settings import QUERIES_PER_BATCH
from thaw_core.stages import progress
from thaw_core.stages.parts import Parts
from thaw_core.stages.specs.training import JudgeTask
from thaw_core.stages.tables import PairsTable
from thaw_core.store.catalog import read_catalog
from thaw_core.store.metadata import read_metadata
from thaw_workers.replicas import Replicas


@dataclass(frozen=True)
class Labeller:
    """Runs on a replica. It writes each batch's preferences, and counts the unanswered pairs."""

    pairs: PairsTable
    parts: Parts
    typical: Histories
    similarity: TextSimilarity
    weights: NDArray

    def __call__(self, asker: PairwiseJudge, batches: list[int]) -> int:
        mine = pc.field("batch").isin(batches)
        rows = self.pairs.read(where=mine).sort_by("key").to_pylist()
        queries = [
            JudgeQuery(row["history_titles"], titles, list(combinations(range(len(titles)), 2)))
            for row in rows
            for titles in [row["candidate_titles"]]
        ]
        labelled: dict[int, list[dict[str, object]]] = {batch: [] for batch in batches}
        verdicts = asker.verdicts(queries, self.typical)
        for row, query, found in zip(rows, queries, verdicts, strict=True):
            items = row["candidates"]
            gaps = self.similarity.gaps(row["history"], items, query.pairs)
            blended = np.hstack([found.signals, gaps]) @ self.weights
            labelled[row["batch"]] += [
                row
                | {"item_a": items[a], "item_b": items[b]}
                | {"probability": expit(alone), "blended": expit(mixed)}
                for (a, b), alone, mixed in zip(query.pairs, found.log_odds, blended, strict=True)
                if not np.isnan(mixed)
            ]
        for batch, pairs in labelled.items():
            self.parts.write(batch, pa.Table.from_pylist(pairs, PREFERENCES))
        return sum(len(query.pairs) for query in queries) - sum(map(len, labelled.values()))


def run(tasks: list[JudgeTask]) -> None:
    for settings, group in groupby(tasks, lambda task: task.params.judge):
        alike = list(group)
        with Replicas(alike[0], settings) as replicas:
            for task in alike:
                _judge(task, replicas)


def _judge(task: JudgeTask, replicas: Replicas) -> None:
    parts, (count, titles) = (
        Parts(task.outputs.preferences, task.in_scratch("preferences")),
        _survey(task),
    )
    reason = _reason_to_skip(task)
    if count and reason:
        progress.tell(task, reason)
    elif missing := parts.missing(count):
        catalog, judge = read_catalog(task.inputs.catalog, task.inputs.text_vectors), replicas.judge
        weights = {r["signal"]: r["weight"] for r in task.inputs.blend.read().to_pylist()}
        labeller = Labeller(
            task.inputs.pairs,
            parts,
            typical_lists(catalog),
            TextSimilarity(catalog),
            np.array([weights[name] for name in (*SIGNALS[judge.asking], *TEXT_SIGNALS)]),
        )
        replicas.baselines(task, titles, labeller.typical)
        size = replicas.queries_per_job // QUERIES_PER_BATCH
        jobs = [missing[start : start + size] for start in range(0, len(missing), size)]
        unanswered = sum(replicas.map(task, labeller, jobs, "pairs"))
        progress.tell(task, replicas.bill())
        if unanswered:
            progress.tell(task, f"Pairs left out, for want of an answer: {unanswered:,}")
    parts.commit(0 if reason else count)


def _reason_to_skip(task: JudgeTask) -> str | None:
    if task.inputs.chosen and not read_metadata(task.inputs.chosen).choice.preference_weight:
        return "Judging is skipped, since validation gave the preferences no weight."
    audited = task.inputs.audit.read(where=pc.field("judge") == "llm")
    if task.params.required and not any(audited["beats_chance"].to_pylist()):
        return (
            "Judging is skipped, since the audit did not show the LLM to be better than chance. "
            "To train on it all the same, set audit.required=false."
        )
    return None


def _survey(task: JudgeTask) -> tuple[int, list[str]]:
    """The number of batches, and the distinct titles of the candidates."""
    count, titles = 0, set()
    pairs = task.inputs.pairs.dataset()
    for rows in pairs.to_batches(columns=["batch", "candidate_titles"]):
        count = max(count, rows["batch"].to_numpy().max(initial=-1) + 1)
        titles.update(rows["candidate_titles"].flatten().unique().to_pylist())
    return int(count), sorted(titles)
