"""What to ship, in a few sentences. It follows from the replay, against the best baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from thaw_core.io import count_rows
from thaw_core.models.metadata import ModelMetadata
from thaw_core.settings import CUTOFFS, LIST_LENGTH
from thaw_core.settings.runs import NO_LLM, RUNS

MANY_REORDERS = 0.1
"""From this share of the test events on, the verdict opens with the reorders that it leaves out."""


@dataclass(frozen=True)
class Verdict:
    run: str
    """The one to serve."""
    challenger: str | None
    """The best of the runs that are no baseline, by validation."""
    baseline: str | None
    """The best baseline in the test period, so that the challenger meets the hardest one."""
    headline: str
    reason: str
    caveat: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.caveat, self.headline, self.reason]))


def nearest_cutoff(k: int) -> int:
    """The measured list length that stands for served lists of length k."""
    return min(CUTOFFS, key=lambda cutoff: max(cutoff / k, k / cutoff))


def at_length(rows: pd.DataFrame, group: str, k: int = LIST_LENGTH) -> pd.DataFrame:
    return rows[(rows["k"] == k) & (rows["group"] == group)]


def ranked_runs(metrics: pd.DataFrame, runs: Sequence[str], k: int) -> list[str]:
    """Best first, by overall recall and then NDCG. Of equals, the later in `runs`."""
    rows = at_length(metrics, "all", nearest_cutoff(k))
    scores = {row.run: (row.recall, row.ndcg) for row in rows.itertuples()}
    return sorted(runs, key=lambda run: scores.get(run, (-1, -1)))[::-1]


def decide(
    ranked: list[str],
    metrics: pd.DataFrame,
    comparisons: pd.DataFrame,
    k: int,
    counts: dict[str, int],
) -> Verdict:
    """Name the run to ship.

    Args:
        ranked: The runs, best on validation first.
        metrics: The test period's `replay_metrics`.
        comparisons: Its `replay_comparisons`.
        k: The length of the served lists.
        counts: The split's `counts`.
    """
    k, caveat = nearest_cutoff(k), _reorders(counts)
    recall = at_length(metrics, "all", k).set_index("run")["recall"]
    servable = [run for run in ranked if RUNS[run].is_servable] or ranked
    challenger = next((run for run in servable if not RUNS[run].is_baseline), None)
    baselines = [run for run in ranked_runs(metrics, ranked, k) if RUNS[run].is_baseline]
    baseline = next(iter(baselines), None)

    def held(run: str) -> str:
        return f"the top {k} of {run} held {recall[run]:.1%} of the items that users took next"

    if not challenger or not baseline:
        run, missing = (challenger, "baseline") if challenger else (baseline, "model")
        assert run
        headline = f"The best run is {run}, but no {missing} was run to compare it with."
        return Verdict(run, challenger, baseline, headline, f"Replayed, {held(run)}.", caveat)
    gap = at_length(comparisons, "all", k).set_index(["run", "baseline"]).loc[challenger, baseline]
    reason = (
        f"Replayed, {held(challenger)}, against {recall[baseline]:.1%} for {baseline}, the best "
        f"plain list: {100 * gap.difference:+.1f} points (95% interval {100 * gap.low:+.1f} to "
        f"{100 * gap.high:+.1f})."
    )
    run = challenger if gap.difference > 0 else baseline
    headline = f"Ship {run}" if run == challenger else f"Keep your {run} list"
    if gap.low <= 0 <= gap.high:
        other = baseline if run == challenger else challenger
        headline += f", though this log cannot tell it from {other}"
    return Verdict(run, challenger, baseline, f"{headline}.", reason, caveat)


def _reorders(counts: dict[str, int]) -> str:
    reorders = counts[count_rows.NO_QUERY + count_rows.REPEAT]
    share = reorders / max(
        1, counts[count_rows.TEST_EVENTS] - counts[count_rows.NO_QUERY + count_rows.NOT_A_TARGET]
    )
    if share < MANY_REORDERS:
        return ""
    return (
        f"{share:.0%} of the test period's events are reorders, which these lists and figures "
        "leave out. To recommend and measure those too, set split.allow_repeats=true."
    )


def judge_note(
    card: ModelMetadata | None, is_trusted: bool, comparisons: pd.DataFrame
) -> str | None:
    """What the LLM's preferences were worth to `default`."""
    if card is None:
        return None
    if not is_trusted:
        return "No run uses the LLM: the audit did not show it to be better than chance."
    if not card.choice.preference_weight and len(card.trials) < 2:
        return "default does not use the LLM: it was not shown to add to what the log teaches."
    if not card.choice.preference_weight:
        return "The LLM added nothing to default: validation found no gain in its preferences."
    note = f"default gives the judge's preferences weight {card.choice.preference_weight:g}."
    gaps = comparisons[(comparisons["run"] == "default") & (comparisons["baseline"] == NO_LLM)]
    changes = [
        f"the recall@{LIST_LENGTH} of {name} items by {100 * row.difference:+.1f} points "
        f"({100 * row.low:+.1f} to {100 * row.high:+.1f})"
        for group, name in (("cold", "new"), ("warm", "known"))
        for row in at_length(gaps, group).itertuples()
    ]
    if not changes:
        return f"{note} To measure what they add, add {NO_LLM} to the runs."
    return f"{note} Against {NO_LLM}, they change {' and '.join(changes)}."
