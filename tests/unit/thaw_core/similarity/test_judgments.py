"""Merging votes, measuring agreement, fine-tuning on feedback, and proposing tasks."""

import numpy as np
import pytest
from corpora import KINDS, TITLES, TOPICS, make_corpus
from scipy.special import entr, softmax

from thaw_core.data.arrays import positions_in
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.similarity import curves, feedback
from thaw_core.similarity.choices import Choices
from thaw_core.similarity.exploring import Explorer
from thaw_core.similarity.proposing import propose_tasks
from thaw_core.similarity.votes import Vote, merge_votes

OPTIONS = ("a", "b", "c", "d")
METHODS = ["default", "sentence", "tfidf", "random"]


def made_up_votes(count, pick):
    """Each task offers an item of the source's topic, one of its kind, and two others."""
    rng, votes = np.random.default_rng(0), []
    for _ in range(count):
        topics, kinds = rng.permutation(TOPICS), rng.permutation(KINDS)
        query, *candidates = (
            f"{topics[t]}-{kinds[k]}" for t, k in ((0, 0), (0, 1), (1, 0), (2, 2), (3, 3))
        )
        votes.append(Vote(query, tuple(candidates), pick(rng, candidates), None, "a test"))
    return votes


def test_ties_share_the_credit_and_none_is_a_miss():
    chosen = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0], [0.5, 0.5, 0]])
    scores = np.array([[3, 2, 1], [2, 2, -np.inf], [3, 2, 1], [3, 2, 1], [3, 2, 1]])
    choices = Choices(np.arange(5), np.zeros((5, 3), int), chosen)
    assert choices.credit(scores).tolist() == [1, 0.5, 0, 0, 0.5]


def test_tasks_may_have_different_numbers_of_candidates():
    votes = [
        Vote("tent-mini", ("guitar-small", "candle-large"), "guitar-small"),
        Vote("tent-mini", ("guitar-small", "candle-large", "tent-large"), "tent-large"),
    ]
    corpus = make_corpus(votes=votes)
    choices = corpus.choices
    assert np.count_nonzero(choices.candidates == NO_ITEM) == 1
    for method, wanted in (("random", [1 / 3, 1 / 2]), ("tfidf", [1 / 2, 1])):
        scores = corpus.build_index(method).score_pairs(choices.sources, choices.candidates)
        assert sorted(choices.credit(scores)) == pytest.approx(wanted)


def test_a_reliable_reviewer_outvotes_two_who_guess():
    rng, votes = np.random.default_rng(0), []
    for n in range(60):
        for name in ("careful", "also careful", "guesser", "other guesser"):
            choice = "a" if "careful" in name else str(rng.choice(OPTIONS))
            votes.append(Vote(f"q{n}", OPTIONS, choice, name))
    contested = {"careful": "b", "guesser": "c", "other guesser": "c"}
    votes += [Vote("contested", OPTIONS[::-1], choice, name) for name, choice in contested.items()]
    judgments, reviewers = (table.to_pandas() for table in merge_votes(votes))
    assert judgments.set_index("query").loc["contested", ["choice", "votes"]].tolist() == ["b", 3]
    reliability = reviewers.set_index("reviewer").reliability
    assert reliability["guesser"] < 0.3 < 0.9 < reliability["careful"]
    assert merge_votes(votes[::-1]) == merge_votes(votes)


def test_the_choice_of_a_tie_favours_no_option():
    votes = [Vote(f"q{n}", OPTIONS, pick, pick) for n in range(300) for pick in ("a", "d", None)]
    shares = merge_votes(votes)[0].to_pandas().choice.value_counts(normalize=True, dropna=False)
    assert shares.tolist() == pytest.approx([1 / 3] * 3, abs=0.08)


def test_checks_are_no_tasks_but_tell_who_to_trust():
    votes = [Vote("q", OPTIONS, "a", "x"), Vote("q", OPTIONS, "b", "y")]
    assert merge_votes(votes)[0]["shares"].to_pylist() == [[0.5, 0.5, 0, 0]]
    votes += [Vote("a", OPTIONS, "c", "x"), Vote("a", OPTIONS, "a", "y")]
    assert merge_votes(votes)[0]["shares"].to_pylist() == [[0, 1, 0, 0]]
    votes += [Vote("b", OPTIONS, None, "x"), Vote("only x", OPTIONS, "a", "x")]
    judgments, reviewers = merge_votes(votes)
    assert judgments["query"].to_pylist() == ["q"]
    assert list(reviewers.to_pylist()[0].values()) == ["x", 0, 2, 2, 0, True]


def test_feedback_learns_a_taste_that_default_lacks():
    corpus = make_corpus(votes=made_up_votes(300, lambda _, candidates: candidates[1]))
    choices, default = corpus.choices, corpus.build_index("default")
    assert choices.credit(default.score_pairs(choices.sources, choices.candidates)).mean() < 0.2
    assert choices.credit(feedback.cross_validated_scores(default, choices)).mean() > 0.9
    source = positions_in(["tent-mini"], corpus.ids)
    first = Explorer(corpus.build_index("feedback"), corpus.is_eligible, 0).draw_lists(source, 1)[
        0, 0
    ]
    assert corpus.ids[first].as_py().endswith("-mini")


def test_a_held_out_score_knows_nothing_of_its_sources_choices():
    corpus = make_corpus(votes=made_up_votes(200, lambda _, candidates: candidates[1]))
    choices, default = corpus.choices, corpus.build_index("default")
    before, mine = (
        feedback.cross_validated_scores(default, choices),
        choices.sources == choices.sources[0],
    )
    choices.chosen[mine] = np.roll(choices.chosen[mine], 1, axis=1)
    after = feedback.cross_validated_scores(default, choices)
    assert (after[mine] == before[mine]).all()
    assert (after[~mine] != before[~mine]).any()


def test_curves_start_at_greedy_and_epsilon_draws_junk():
    corpus = make_corpus(votes=made_up_votes(200, lambda _, candidates: candidates[0]))
    choices, index = corpus.choices, corpus.build_index("varct")
    epsilon, thompson = (
        curves.diversity_curve(
            Explorer(index, corpus.is_eligible, 0, strategy), choices, corpus.build_index("tfidf")
        )
        for strategy in ("epsilon", "thompson")
    )
    greedy = choices.credit(index.score_pairs(choices.sources, choices.candidates))
    assert (epsilon[0].credit == greedy).all()
    at_three = epsilon[2]
    wanted = (1 - at_three.level) * greedy.mean() + at_three.level / 4
    assert at_three.credit.mean() == pytest.approx(wanted, abs=0.03)
    assert thompson[2].relevance > at_three.relevance + 0.05


def test_each_task_has_a_candidate_from_each_method_in_a_shuffled_order():
    rows = propose_tasks(make_corpus(unavailable=["tent-mini"]), METHODS, 40).to_pylist()
    tasks, checks = rows[:40], rows[40:]
    for task in tasks:
        assert sorted(task["proposed_by"]) == sorted(METHODS)
        assert len({"tent-mini", task["query"], *task["candidates"]}) == 6
        titles = [TITLES[name] for name in (task["query"], *task["candidates"])]
        assert [item["title"] for item in task["shown"]] == titles
    assert {task["proposed_by"].index("random") for task in tasks} == {0, 1, 2, 3}
    assert [check["candidates"].count(check["query"]) for check in checks] == [1] * 4


def test_after_judgments_the_least_sure_of_new_tasks_come_first():
    corpus = make_corpus(votes=made_up_votes(12, lambda _, candidates: candidates[0]))

    def entropies(tasks):
        sources = positions_in([task["query"] for task in tasks], corpus.ids)
        candidates = np.array([positions_in(task["candidates"], corpus.ids) for task in tasks])
        scores = corpus.build_index("feedback").score_pairs(sources, candidates)
        return entr(softmax(scores.astype(float), axis=1)).sum(axis=1), sources

    picked, sources = entropies(propose_tasks(corpus, METHODS, 6).to_pylist()[:6])
    assert (np.diff(picked) < 1e-6).all()
    assert picked.min() > np.median(
        entropies(propose_tasks(corpus, METHODS, 48).to_pylist()[:48])[0]
    )
    assert not np.isin(sources, corpus.choices.sources).any()
