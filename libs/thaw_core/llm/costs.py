"""Measure a judge's speed in the audit, and project the cost of the full judging job."""

from typing import NamedTuple

from thaw_core.llm.judge import Verdicts
from thaw_core.settings import Judge, Sample


class SplitSize(NamedTuple):
    training_queries: int
    cold_items: int


def estimate_cost(
    judge: Judge,
    verdicts: list[Verdicts],
    tokens_per_baseline: float,
    sample: Sample,
    splits: list[SplitSize],
    replicas: int,
) -> dict[str, float]:
    """Return the audit table's speed and cost columns, or none if nothing was timed.

    The projection does not deduct responses that are already cached.

    Args:
        judge: The judge's settings.
        verdicts: Its results in the audit.
        tokens_per_baseline: The mean number of tokens that one title's lift baselines took.
        sample: How the full job samples its queries.
        splits: The size of each split that the full job judges.
        replicas: How many copies of the judge run in parallel.
    """
    answers = [answer for each in verdicts for answer in each.answers]
    tokens, seconds = sum(a.tokens for a in answers), sum(a.seconds for a in answers) / replicas
    if not seconds:
        return {}
    candidates_per_query = sample.candidates
    answers_per_query = (
        candidates_per_query
        if judge.asking == "lift"
        else candidates_per_query * (candidates_per_query - 1)
    )
    job_tokens = 0.0
    for split in splits:
        queries = sample.share * split.training_queries * (split.cold_items > 1)
        queries = min(queries, sample.max_queries or queries)
        job_tokens += queries * answers_per_query * tokens / len(answers)
        job_tokens += min(split.cold_items, queries * candidates_per_query) * tokens_per_baseline
    candidates = sum(len(each.signals) + 1 for each in verdicts)
    return {
        "candidates_per_second": candidates / seconds,
        "tokens_per_second": tokens / seconds,
        "job_tokens": round(job_tokens),
        "job_seconds": job_tokens * seconds / tokens,
    }
