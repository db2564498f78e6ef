"""Judge: label each pair with a preference, from the LLM alone and from the `default` blend."""

from dataclasses import dataclass
from itertools import combinations, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import expit

from thaw_core.data.schemas import PREFERENCES
from thaw_core.llm.blend import TEXT_SIGNALS, TextSimilarity
from thaw_core.llm.judge import SIGNALS, JudgeQuery, PairwiseJudge
from thaw_core.settings import QUERIES_PER_BATCH
from thaw_core.stages import progress
from thaw_core.stages.parts import Parts
from thaw_core.stages.specs.training import JudgeTask
from thaw_core.stages.tables import PairsTable
from thaw_core.store.audit import read_verdict
from thaw_core.store.catalog import read_catalog
from thaw_core.store.metadata import read_metadata
from thaw_workers.replicas import JudgeReplicas


@dataclass(frozen=True)
class PairLabeller:
    """Label batches of pairs on a replica, writing one part for each batch."""

    pairs: PairsTable
    parts: Parts
    similarity: TextSimilarity
    weights: NDArray

    def __call__(self, pairwise_judge: PairwiseJudge, batches: list[int]) -> int:
        """Write these batches' preferences, and return the number of unanswered pairs."""
        in_batches = pc.field("batch").isin(batches)
        rows = self.pairs.read(where=in_batches).sort_by("key").to_pylist()
        queries = [
            JudgeQuery(row["history_titles"], titles, list(combinations(range(len(titles)), 2)))
            for row in rows
            for titles in [row["candidate_titles"]]
        ]
        labelled: dict[int, list[dict[str, object]]] = {batch: [] for batch in batches}
        verdicts = pairwise_judge.compare(queries)
        for row, query, verdict in zip(rows, queries, verdicts, strict=True):
            items = row["candidates"]
            margins = self.similarity.margins(row["history"], items, query.pairs)
            blended = np.hstack([verdict.signals, margins]) @ self.weights
            labelled[row["batch"]] += [
                row
                | {"item_a": items[a], "item_b": items[b]}
                | {"probability": expit(llm_odds), "blended": expit(blended_odds)}
                for (a, b), llm_odds, blended_odds in zip(
                    query.pairs, verdict.log_odds, blended, strict=True
                )
                if not np.isnan(blended_odds)
            ]
        for batch, pairs in labelled.items():
            self.parts.write(batch, pa.Table.from_pylist(pairs, PREFERENCES))
        return sum(len(query.pairs) for query in queries) - sum(map(len, labelled.values()))


def run(tasks: list[JudgeTask]) -> None:
    for settings, group in groupby(tasks, lambda task: task.params.judge):
        same_judge = list(group)
        with JudgeReplicas(same_judge[0], settings) as replicas:
            for task in same_judge:
                _label_pairs(task, replicas)


def _label_pairs(task: JudgeTask, replicas: JudgeReplicas) -> None:
    parts = Parts(task.outputs.preferences, task.in_scratch("preferences"))
    count, titles = _scan_pairs(task)
    reason = _reason_to_skip(task)
    if count and reason:
        progress.tell(task, reason)
    elif missing := parts.missing(count):
        catalog, judge = read_catalog(task.inputs.catalog, task.inputs.text_vectors), replicas.judge
        weights = {r["signal"]: r["weight"] for r in task.inputs.blend.read().to_pylist()}
        labeller = PairLabeller(
            task.inputs.pairs,
            parts,
            TextSimilarity(catalog),
            np.array([weights[name] for name in (*SIGNALS[judge.asking], *TEXT_SIGNALS)]),
        )
        replicas.score_baselines(task, titles)
        size = replicas.queries_per_job // QUERIES_PER_BATCH
        jobs = [missing[start : start + size] for start in range(0, len(missing), size)]
        unanswered = sum(replicas.map(task, labeller, jobs, "pairs"))
        progress.tell(task, replicas.usage())
        if unanswered:
            progress.tell(task, f"Pairs left out, for want of an answer: {unanswered:,}")
    parts.commit(0 if reason else count)


def _reason_to_skip(task: JudgeTask) -> str | None:
    """Return why no pair should be judged, as a message for the user, or None."""
    if task.inputs.chosen and not read_metadata(task.inputs.chosen).choice.preference_weight:
        return "Judging is skipped, since validation gave the preferences no weight."
    verdict = read_verdict(task.inputs.audit)
    if task.params.required and not verdict.beats_chance:
        return (
            "Judging is skipped, since the audit did not show the LLM to be better than chance. "
            "To train on it all the same, set audit.required=false."
        )
    if task.params.must_add and not verdict.adds:
        return (
            "Judging is skipped, since the audit did not show the LLM to add to the model. "
            "To try it all the same, set audit.required=false."
        )
    return None


def _scan_pairs(task: JudgeTask) -> tuple[int, list[str]]:
    """Return the number of batches, and the candidates' distinct titles."""
    count, titles = 0, set()
    pairs = task.inputs.pairs.dataset()
    for rows in pairs.to_batches(columns=["batch", "candidate_titles"]):
        count = max(count, rows["batch"].to_numpy().max(initial=-1) + 1)
        titles.update(rows["candidate_titles"].flatten().unique().to_pylist())
    return int(count), sorted(titles)
