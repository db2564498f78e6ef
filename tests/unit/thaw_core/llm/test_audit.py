import numpy as np
import pytest

from thaw_core.llm.audit import AuditPairs, JudgeAudit, JudgeResult
from thaw_core.llm.blend import TextSimilarity, fit_blend_weights
from thaw_core.llm.cache import CachedResponse
from thaw_core.llm.costs import SplitSize, estimate_cost
from thaw_core.llm.judge import Verdicts
from thaw_core.settings import Judge, Sample
from thaw_core.store.catalog import read_catalog

CHOICE = Judge(asking="choice")


def run_audit(llm, text, users=None, model=None):
    verdicts = [
        Verdicts(
            np.array([[gap]]), [CachedResponse(9 + gap, 0, 1, 1), CachedResponse(9 - gap, 0, 1, 1)]
        )
        for gap in llm
    ]
    users = users or [f"u{n}" for n in range(len(llm))]
    pairs = AuditPairs(users, np.ones(len(llm), bool), text, model)
    results = [
        JudgeResult("llm", CHOICE, verdicts, {}),
        JudgeResult("few", CHOICE, verdicts[:20], {}),
    ]
    return {row["judge"]: row for row in JudgeAudit(pairs, results, 0).audit_table().to_pylist()}


def test_a_blend_of_two_independent_judges_beats_each():
    rng = np.random.default_rng(0)
    llm, text = rng.normal(0.6, size=3000), rng.normal([0.6, 0, 0, 0], size=(3000, 4))
    rows = run_audit(llm, text)
    assert rows["llm"]["accuracy"] == (llm > 0).mean()
    assert rows["text-similarity"]["accuracy"] >= rows["vectors-mean"]["accuracy"] > 0.7
    blend = rows["default"]
    assert blend["gain"] == blend["accuracy"] - rows["text-similarity"]["accuracy"]
    assert 0.04 < blend["gain_low"] < blend["gain"] < blend["gain_high"]
    assert (rows["llm"]["first_share"], rows["few"]["pairs"]) == (1, 20)
    assert rows["llm"]["beats_chance"] and not rows["words-max"]["beats_chance"]


def test_a_good_judge_adds_only_what_the_model_does_not_know():
    known, unknown, noise = np.random.default_rng(0).normal([[0.8], [0.8], [0]], size=(3, 2000))
    text = np.zeros((2000, 4))
    echo, other = (run_audit(llm, text, model=known) for llm in (known + noise / 2, unknown))
    assert echo["default-no-llm"]["accuracy"] == (known > 0).mean()
    assert echo["llm"]["beats_chance"] and not echo["llm"]["adds"]
    assert echo["llm"]["added"] == pytest.approx(0, abs=0.01)
    # Two independent signals of 0.8 deviations are right in 87.1% of the pairs, and one in 78.8%.
    assert other["llm"]["adds"] and other["llm"]["added"] == pytest.approx(0.083, abs=0.02)
    assert run_audit(unknown, text)["llm"]["added"] is None


def test_a_blend_is_judged_on_users_that_it_was_not_fitted_on():
    """Each user has a signal of their own, so only a fit that has seen the user can use it."""
    own = np.repeat(np.eye(5), 40, axis=0)
    rows = run_audit(own[:, 0], own[:, 1:], [f"u{n}" for n in range(5) for _ in range(40)])
    assert (own @ fit_blend_weights(own) > 0).all()
    assert rows["default"]["accuracy"] == 0.5


def test_ties_and_missing_answers_are_half_right_and_a_few_users_prove_nothing():
    rows = run_audit([1, 0, np.nan, 1], np.zeros((4, 4)))
    assert (rows["llm"]["accuracy"], rows["llm"]["unanswered"]) == (0.75, 1)
    assert not run_audit([1] * 9, np.zeros((9, 4)))["llm"]["beats_chance"]
    assert run_audit([], np.zeros((0, 4))) == {}


def test_text_similarity_prefers_the_historys_topic_and_copes_with_no_text(split):
    similarity = TextSimilarity(read_catalog(split["catalog"], split["text_vectors"]))
    margins = similarity.margins(["i0", "i4"], ["i8", "i1", "i199"], [(0, 1), (0, 2)])
    assert (margins > 0.5).all()


def test_the_cost_of_the_job_counts_its_queries_and_one_baseline_for_each_title():
    verdicts = [Verdicts(np.zeros((3, 3)), [CachedResponse(0, 0, 50, 0.5)] * 4)]
    splits = [SplitSize(1000, 30), SplitSize(9000, 7)]
    found = estimate_cost(Judge(), verdicts, 100, Sample(), splits, replicas=2)
    assert found["job_tokens"] == (200 + 400) * 200 + (30 + 7) * 100
    assert found["tokens_per_second"] == 200
    assert found["job_seconds"] == pytest.approx(found["job_tokens"] / 200)
