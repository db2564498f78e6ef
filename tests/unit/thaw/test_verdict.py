import pandas as pd
import pytest

from thaw.reports.verdict import decide, judge_note, ranked_runs
from thaw_core.models.metadata import Hyperparameters, ModelMetadata

COUNTS = {"test events": 100, "no query: repeat": 5, "no query: not a target": 0}


def recalls(k=10, **by_run):
    rows = [
        {"run": run, "group": "all", "k": k, "recall": r, "ndcg": 0} for run, r in by_run.items()
    ]
    return pd.DataFrame(rows)


def verdict_at(low, high, counts=COUNTS):
    gap = {
        "run": "default",
        "baseline": "trending",
        "group": "all",
        "k": 10,
        "low": low,
        "high": high,
    }
    gaps = pd.DataFrame([gap | {"difference": (low + high) / 2}])
    metrics = recalls(default=0.25, popular=0.1, trending=0.2, **{"neumf-id": 0.9})
    return decide(["neumf-id", "popular", "default", "trending"], metrics, gaps, 8, counts)


def test_validation_orders_the_runs_at_the_served_length():
    validation = pd.concat([recalls(10, a=0.3, b=0.1, c=0.3), recalls(50, a=0.4, b=0.9, c=0.3)])
    assert ranked_runs(validation, ["a", "b", "c"], 10) == ["c", "a", "b"]
    assert ranked_runs(validation, ["a", "b", "c"], 40) == ["b", "a", "c"]


@pytest.mark.parametrize(
    ("low", "high", "run", "headline"),
    [
        (0.01, 0.03, "default", "Ship default."),
        (-0.01, 0.03, "default", "Ship default, though this log cannot tell it from trending."),
        (
            -0.03,
            0.01,
            "trending",
            "Keep your trending list, though this log cannot tell it from default.",
        ),
        (-0.03, -0.01, "trending", "Keep your trending list."),
    ],
)
def test_the_verdict_meets_the_best_baseline_and_claims_no_more_than_the_interval(
    low, high, run, headline
):
    verdict = verdict_at(low, high)
    assert (verdict.run, verdict.baseline) == (run, "trending")
    assert str(verdict).startswith(f"{headline} Replayed, the top 10 of default held 25.0%")


def test_reorders_that_the_settings_leave_out_come_first():
    verdict = verdict_at(0.01, 0.03, COUNTS | {"no query: repeat": 37})
    assert str(verdict).startswith("37% of the test period's events are reorders")


@pytest.mark.parametrize(("run", "missing"), [("default", "baseline"), ("trending", "model")])
def test_a_run_with_no_rival_is_not_called_a_winner(run, missing):
    verdict = decide([run], recalls(**{run: 0.2}), pd.DataFrame(), 10, COUNTS)
    assert (verdict.run, verdict.headline) == (
        run,
        f"The best run is {run}, but no {missing} was run to compare it with.",
    )


@pytest.mark.parametrize(
    ("weight", "is_trusted", "words"),
    [(0, False, "better than chance"), (0, True, "does not use"), (0.1, True, "by -1.0 points")],
)
def test_the_report_says_what_the_llm_was_worth(weight, is_trusted, words):
    choice = Hyperparameters(epochs=1, preference_weight=weight)
    card = ModelMetadata(run="default", settings={}, max_history=1, choice=choice, files="")
    gap = {"run": "default", "baseline": "default-no-llm", "group": "cold", "k": 50}
    gaps = pd.DataFrame([gap | {"difference": -0.01, "low": -0.02, "high": 0.0}])
    assert words in judge_note(card, is_trusted, gaps)
