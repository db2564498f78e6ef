"""What to ship, in a sentence. Validation picks the run; test figures only describe it."""

import pandas as pd

from thaw_core.models.metadata import ModelMetadata
from thaw_core.settings import LIST_LENGTH

_NO_LLM = "default-no-llm"


def at_list_length(rows: pd.DataFrame, group: str) -> pd.DataFrame:
    return rows[(rows["k"] == LIST_LENGTH) & (rows["group"] == group)]


def ranked_runs(validation: pd.DataFrame, runs: list[str]) -> list[str]:
    """Best first, by validation NDCG, as epochs are chosen. Of equals, the later in `runs`."""
    ndcg = at_list_length(validation, "all").set_index("run")["ndcg"]
    return sorted(runs, key=lambda run: ndcg.get(run, 0))[::-1]


def verdict(
    ranked: list[str], is_validated: bool, metrics: pd.DataFrame, comparisons: pd.DataFrame
) -> str:
    best = ranked[0]
    found = " and ".join(
        f"{row.recall:.1%} of {group} targets"
        for group in ("cold", "warm")
        for row in at_list_length(metrics, group).itertuples()
        if row.run == best
    )
    figures = f"its top {LIST_LENGTH} holds {found}"
    if len(ranked) == 1:
        return f"Only {best} was run, so there is nothing to compare it with: {figures}."
    if not is_validated:
        return f"This log is too small for validation to pick a run. As for {best}, {figures}."
    gaps = at_list_length(comparisons, "all").set_index(["run", "baseline"])
    gap = gaps.loc[best, ranked[1]]
    difference, low, high = (100 * gap[name] for name in ("difference", "low", "high"))
    figures += (
        f", {abs(difference):.1f} points {'ahead of' if difference >= 0 else 'behind'} {ranked[1]} "
        f"overall (95% interval {low:+.1f} to {high:+.1f})"
    )
    if low > 0:
        return f"Ship {best}: {figures}."
    if high < 0:
        return f"Validation picked {best}, but the test period does not bear it out: {figures}."
    return f"Ship {best} or {ranked[1]}, which this log cannot tell apart: for {best}, {figures}."


def judge_note(
    card: ModelMetadata | None, is_trusted: bool, comparisons: pd.DataFrame
) -> str | None:
    """What the LLM's preferences were worth to `default`."""
    if card is None:
        return None
    if not is_trusted:
        return "No run uses the LLM: the audit did not show it to be better than chance."
    if not card.choice.preference_weight:
        return "The LLM added nothing to default: validation found no gain in its preferences."
    note = f"default gives the judge's preferences weight {card.choice.preference_weight:g}."
    gaps = comparisons[(comparisons["run"] == "default") & (comparisons["baseline"] == _NO_LLM)]
    changes = [
        f"{group} recall@{LIST_LENGTH} by {100 * row.difference:+.1f} points "
        f"({100 * row.low:+.1f} to {100 * row.high:+.1f})"
        for group in ("cold", "warm")
        for row in at_list_length(gaps, group).itertuples()
    ]
    if not changes:
        return f"{note} To measure what they add, add {_NO_LLM} to the runs."
    return f"{note} Against {_NO_LLM}, they change {' and '.join(changes)}."
