import pandas as pd
import pytest

from thaw.reports.verdict import judge_note, ranked_runs, verdict
from thaw_core.models.metadata import Hyperparameters, ModelMetadata


def recalls(group, **by_run):
    return pd.DataFrame(
        [{"run": run, "group": group, "k": 50, "recall": r} for run, r in by_run.items()]
    )


def test_validation_orders_the_runs():
    validation = recalls("all", a=0.1, b=0.9, c=0.1).assign(ndcg=[0.3, 0.1, 0.3])
    assert ranked_runs(validation, ["a", "b", "c"]) == ["c", "a", "b"]


@pytest.mark.parametrize(
    ("low", "high", "opening"),
    [
        (0.01, 0.03, "Ship a: its top 50 holds 25.0% of cold targets, 2.0 points ahead of b"),
        (-0.01, 0.03, "Ship a or b, which this log cannot tell apart"),
        (-0.03, -0.01, "Validation picked a, but the test period does not bear it out"),
    ],
)
def test_the_verdict_claims_no_more_than_the_paired_interval(low, high, opening):
    gap = {"run": "a", "baseline": "b", "group": "all", "k": 50, "low": low, "high": high}
    gaps = pd.DataFrame([gap | {"difference": (low + high) / 2}])
    assert verdict(["a", "b"], True, recalls("cold", a=0.25, b=0.1), gaps).startswith(opening)


@pytest.mark.parametrize(
    ("weight", "is_trusted", "words"),
    [(0, False, "better than chance"), (0, True, "added nothing"), (0.1, True, "by -1.0 points")],
)
def test_the_report_says_what_the_llm_was_worth(weight, is_trusted, words):
    choice = Hyperparameters(epochs=1, preference_weight=weight)
    card = ModelMetadata(run="default", settings={}, max_history=1, choice=choice, files="")
    gap = {"run": "default", "baseline": "default-no-llm", "group": "cold", "k": 50}
    gaps = pd.DataFrame([gap | {"difference": -0.01, "low": -0.02, "high": 0.0}])
    assert words in judge_note(card, is_trusted, gaps)
