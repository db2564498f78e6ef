"""Each method's scores, exact lists, and exploration."""

import math
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from corpora import TITLES, make_corpus

from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings.methods import Method
from thaw_core.similarity import index, lexical, matrices
from thaw_core.similarity.diversity import DiversityCalibrator
from thaw_core.similarity.exploring import Explorer, default_explorer
from thaw_core.similarity.votes import Vote

SCORED = [method for method in get_args(Method) if method not in ("random", "feedback")]
VARIED = [("ct", "epsilon"), ("ct", "noise"), ("varct", "thompson"), ("default", "noise")]


def corpus_with_twins(**options):
    titles = TITLES | {"twin": "tent mini", "gone": "tent mini", "blank": None}
    return make_corpus(titles, unavailable=["gone"], **options)


@pytest.fixture(scope="module")
def corpus():
    return corpus_with_twins()


def make_explorer(corpus, method, strategy="greedy", level=0.0):
    return Explorer(corpus.build_index(method), corpus.is_eligible, 0, strategy, level)


def lists_by_id(corpus, lists):
    ids = corpus.ids.to_pylist()
    return {a: [ids[n] for n in row if n != NO_ITEM] for a, row in zip(ids, lists, strict=True)}


@pytest.mark.parametrize("method", [name for name in SCORED if name != "bert"])
def test_twins_are_each_others_neighbour_and_not_their_own(corpus, method):
    """`bert` is the plain inner product, in which a long vector beats an equal one."""
    found = lists_by_id(
        corpus, make_explorer(corpus, method).draw_lists(np.arange(len(corpus.ids)), 1000)
    )
    assert (found["twin"][0], found["tent-mini"][0]) == ("tent-mini", "twin")
    assert set(found["gone"][:2]) == {"twin", "tent-mini"}
    assert sorted(found["twin"]) == sorted(TITLES)


@pytest.mark.parametrize("method", SCORED)
def test_lists_are_those_of_sorting_every_pairs_score(corpus, method, monkeypatch):
    monkeypatch.setattr(index, "TILE_SCORES", 150)
    monkeypatch.setattr(index, "_COMMON_WORDS", 5)
    everything = np.arange(len(corpus.ids))
    scores = corpus.build_index(method).score_pairs(
        everything, np.tile(everything, (len(everything), 1))
    )
    scores[:, ~corpus.is_eligible] = -np.inf
    np.fill_diagonal(scores, -np.inf)
    wanted = np.argsort(-scores, axis=1, kind="stable")[:, :7]
    assert (make_explorer(corpus, method).draw_lists(everything, 7) == wanted).all()


def test_bm25_is_the_textbook_formula():
    queries, documents = lexical.bm25(["red tent", "red red mug cup", "pegs", ""])
    rarity, relative_length = math.log(1 + 1.5 / 2.5), 4 / (7 / 3)
    wanted = rarity * 2 * 2.5 / (2 + 1.5 * (0.25 + 0.75 * relative_length))
    assert (queries @ documents.T)[0, 1] == pytest.approx(wanted)


def test_stems_join_plurals_favour_early_words_and_need_no_spaces():
    texts = [
        "cookie tin",
        "cookies box",
        "gift set with one cookie",
        "緑茶ティーバッグ",
        "有機緑茶",
    ]
    weights = lexical.leading_stems(texts)
    scores = (weights @ weights.T).toarray()
    assert scores[0, 1] > scores[0, 2] > scores[0, 3] == 0
    assert scores[3, 4] > 0


def test_random_gives_each_item_a_list_of_its_own(corpus):
    chance = default_explorer("random", corpus.build_index("random"), corpus.is_eligible, 0)
    lists = chance.draw_lists(np.arange(len(corpus.ids)), 5)
    assert len(np.unique(lists, axis=0)) == len(lists)
    assert set(lists.ravel()) <= set(np.flatnonzero(corpus.is_eligible))


@pytest.mark.parametrize(("method", "strategy"), [*VARIED, ("bm25", "noise")])
def test_varied_lists_repeat_no_item_and_depend_on_the_seed_alone(
    corpus, method, strategy, monkeypatch
):
    varied, everything = make_explorer(corpus, method, strategy, 0.8), np.arange(len(corpus.ids))
    lists = varied.draw_lists(everything, 12)
    for source, row in enumerate(lists):
        assert len({source, *row}) == 13
        assert corpus.is_eligible[row].all()
    assert (lists != make_explorer(corpus, method).draw_lists(everything, 12)).any()
    assert (lists != replace(varied, seed=1).draw_lists(everything, 12)).any()
    monkeypatch.setattr(index, "TILE_SCORES", 100)
    assert (varied.draw_lists(everything[::-3], 12) == lists[::-3]).all()


@pytest.mark.parametrize(
    ("method", "strategy"),
    [*VARIED, *((method, "greedy") for method in ("default", "feedback", "bert-layernorm"))],
)
def test_vectors_in_a_file_give_the_same_lists_block_by_block(method, strategy, monkeypatch):
    monkeypatch.setattr(matrices, "BLOCK_ROWS", 11)
    votes = [Vote(name, ("tent-mini", "candle-large"), "tent-mini") for name in list(TITLES)[:5]]
    corpora = corpus_with_twins(votes=votes), corpus_with_twins(votes=votes, most_bytes=0)
    level, sources = 0.8 * (strategy != "greedy"), np.flatnonzero(corpora[0].has_text)
    whole, blocks = (make_explorer(each, method, strategy, level) for each in corpora)
    assert (len(whole.index.blocks), len(blocks.index.blocks)) == (1, 5)
    lists = whole.draw_lists(sources, 70 if strategy == "greedy" else 12)
    assert (blocks.draw_lists(sources, lists.shape[1]) == lists).all()
    assert (blocks.draw_first_slots(sources, 3) == whole.draw_first_slots(sources, 3)).all()
    scores = [each.index.score_pairs(sources, lists) for each in (whole, blocks)]
    assert (scores[0] == scores[1]).all()


def test_epsilon_is_the_share_of_slots_that_go_to_chance(corpus):
    sources = np.flatnonzero(corpus.is_eligible)
    draws = make_explorer(corpus, "ct", "epsilon", 0.3).draw_first_slots(sources, 100)
    is_greedy = draws == make_explorer(corpus, "ct").draw_first_slots(sources, 1)
    assert is_greedy.mean() == pytest.approx(0.7 + 0.3 / (len(sources) - 1), abs=0.02)


def test_thompson_varies_the_items_that_the_encoder_is_unsure_of(corpus):
    """Both the source and the candidate are drawn afresh."""
    thompson = make_explorer(corpus, "varct", "thompson", 1.0)
    sure, other, unsure = np.flatnonzero(corpus.is_eligible)[:3]
    thompson.index.spreads[[sure, other]] = 0
    draws = thompson.draw_scores(
        np.array([sure, unsure]), np.array([[other, unsure], [sure, other]]), 9
    )
    assert (np.ptp(list(draws), axis=0) > 1e-3).tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize(("method", "strategy"), VARIED)
def test_the_calibrator_finds_the_wanted_diversity(corpus, method, strategy):
    calibrator = DiversityCalibrator(make_explorer(corpus, method, strategy))
    assert calibrator.calibrate(1).explorer.level == 0
    for wanted in (5, 3):
        draws = replace(calibrator.calibrate(wanted).explorer, seed=7).draw_first_slots(
            calibrator.sources, 10
        )
        assert np.mean([len(set(row)) for row in draws]) == pytest.approx(wanted, abs=0.6)


@pytest.mark.parametrize("method", ["tfidf", "bm25", "default", "varct"])
@pytest.mark.parametrize("titles", [{"a": "tent"}, {"a": "x", "b": "y"}, {"a": "!", "b": None}])
def test_a_catalog_with_hardly_any_items_or_words(method, titles):
    corpus = make_corpus(titles)
    for sources in (np.flatnonzero(corpus.has_text), np.empty(0, int)):
        for each in (make_explorer(corpus, method), make_explorer(corpus, method, "noise", 1.0)):
            lists = each.draw_lists(sources, 5)
            assert ((lists != NO_ITEM).sum(axis=1) == corpus.has_text.sum() - 1).all()
            assert (np.isfinite(each.index.score_pairs(sources, lists)) == (lists != NO_ITEM)).all()
