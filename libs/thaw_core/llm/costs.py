"""A judge's speed in the audit, and the cost of the full job at that speed."""

from thaw_core.llm.judge import Verdicts
from thaw_core.settings import Judge, Sample


def costs(
    judge: Judge,
    verdicts: list[Verdicts],
    tokens_per_baseline: float,
    sample: Sample,
    splits: list[dict[str, int]],
    replicas: int,
) -> dict[str, float]:
    """`splits` has the counts of each that the job judges. Stored answers are not deducted."""
    answers = [answer for each in verdicts for answer in each.answers]
    tokens, seconds = sum(a.tokens for a in answers), sum(a.seconds for a in answers) / replicas
    if not seconds:
        return {}
    size = sample.candidates
    answers_per_query = size if judge.asking == "lift" else size * (size - 1)
    job = 0.0
    for counts in splits:
        queries = sample.share * counts["training queries"] * (counts["cold items"] > 1)
        queries = min(queries, sample.max_queries or queries)
        job += queries * answers_per_query * tokens / len(answers)
        job += min(counts["cold items"], queries * size) * tokens_per_baseline
    candidates = sum(len(each.signals) + 1 for each in verdicts)
    return {
        "candidates_per_second": candidates / seconds,
        "tokens_per_second": tokens / seconds,
        "job_tokens": round(job),
        "job_seconds": job * seconds / tokens,
    }
