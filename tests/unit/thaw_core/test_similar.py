"""Each method's scores, exact lists, and the ways of varying them."""

import math
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from shelves import TITLES, shelf_of

from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings.methods import Method
from thaw_core.similarity import exploring, lexical
from thaw_core.similarity.diversity import DiversityCalibrator
from thaw_core.similarity.exploring import Explorer, plain_explorer

SCORED = [method for method in get_args(Method) if method not in ("random", "feedback")]
VARIED = [("ct", "epsilon"), ("ct", "noise"), ("varct", "thompson"), ("default", "noise")]


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    titles = TITLES | {"twin": "tent mini", "gone": "tent mini", "blank": None}
    return shelf_of(tmp_path_factory.mktemp("shelf"), titles, unavailable=["gone"])


def explorer(shelf, method, way="greedy", level=0.0):
    return Explorer(shelf.space(method), shelf.is_offered, 0, way, level)


def named(shelf, lists):
    ids = shelf.ids.to_pylist()
    return {a: [ids[n] for n in row if n != NO_ITEM] for a, row in zip(ids, lists, strict=True)}


@pytest.mark.parametrize("method", [name for name in SCORED if name != "bert"])
def test_twins_are_each_others_neighbour_and_not_their_own(shelf, method):
    """`bert` is the plain inner product, in which a long vector beats an equal one."""
    found = named(shelf, explorer(shelf, method).lists(np.arange(len(shelf.ids)), 1000))
    assert (found["twin"][0], found["tent-mini"][0]) == ("tent-mini", "twin")
    assert set(found["gone"][:2]) == {"twin", "tent-mini"}
    assert sorted(found["twin"]) == sorted(TITLES)


@pytest.mark.parametrize("method", SCORED)
def test_lists_are_those_of_sorting_every_pairs_score(shelf, method, monkeypatch):
    monkeypatch.setattr(exploring, "TILE_SCORES", 150)
    everything = np.arange(len(shelf.ids))
    scores = shelf.space(method).paired(everything, np.tile(everything, (len(everything), 1)))
    scores[:, ~shelf.is_offered] = -np.inf
    np.fill_diagonal(scores, -np.inf)
    wanted = np.argsort(-scores, axis=1, kind="stable")[:, :7]
    assert (explorer(shelf, method).lists(everything, 7) == wanted).all()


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


def test_random_gives_each_item_a_list_of_its_own(shelf):
    chance = plain_explorer("random", shelf.space("random"), shelf.is_offered, 0)
    lists = chance.lists(np.arange(len(shelf.ids)), 5)
    assert len(np.unique(lists, axis=0)) == len(lists)
    assert set(lists.ravel()) <= set(np.flatnonzero(shelf.is_offered))


@pytest.mark.parametrize(("method", "way"), [*VARIED, ("bm25", "noise")])
def test_varied_lists_repeat_no_item_and_depend_on_the_seed_alone(shelf, method, way, monkeypatch):
    varied, everything = explorer(shelf, method, way, 0.8), np.arange(len(shelf.ids))
    lists = varied.lists(everything, 12)
    for source, row in enumerate(lists):
        assert len({source, *row}) == 13
        assert shelf.is_offered[row].all()
    assert (lists != explorer(shelf, method).lists(everything, 12)).any()
    assert (lists != replace(varied, seed=1).lists(everything, 12)).any()
    monkeypatch.setattr(exploring, "TILE_SCORES", 100)
    assert (varied.lists(everything[::-3], 12) == lists[::-3]).all()


def test_epsilon_is_the_share_of_slots_that_go_to_chance(shelf):
    sources = np.flatnonzero(shelf.is_offered)
    draws = explorer(shelf, "ct", "epsilon", 0.3).firsts(sources, 100)
    is_greedy = draws == explorer(shelf, "ct").firsts(sources, 1)
    assert is_greedy.mean() == pytest.approx(0.7 + 0.3 / (len(sources) - 1), abs=0.02)


def test_thompson_varies_the_items_that_the_encoder_is_unsure_of(shelf):
    """Both the source and the candidate are drawn afresh."""
    thompson = explorer(shelf, "varct", "thompson", 1.0)
    sure, other, unsure = np.flatnonzero(shelf.is_offered)[:3]
    thompson.space.spreads[[sure, other]] = 0
    draws = thompson.rescored(
        np.array([sure, unsure]), np.array([[other, unsure], [sure, other]]), 9
    )
    assert (np.ptp(list(draws), axis=0) > 1e-3).tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize(("method", "way"), VARIED)
def test_the_dial_finds_the_wanted_diversity(shelf, method, way):
    dial = DiversityCalibrator(explorer(shelf, method, way))
    assert dial.at(1).explorer.level == 0
    for wanted in (5, 3):
        draws = replace(dial.at(wanted).explorer, seed=7).firsts(dial.sources, 10)
        assert np.mean([len(set(row)) for row in draws]) == pytest.approx(wanted, abs=0.6)


@pytest.mark.parametrize("method", ["tfidf", "bm25", "default", "varct"])
@pytest.mark.parametrize("titles", [{"a": "tent"}, {"a": "x", "b": "y"}, {"a": "!", "b": None}])
def test_a_catalog_with_hardly_any_items_or_words(tmp_path, method, titles):
    shelf = shelf_of(tmp_path, titles)
    for sources in (np.flatnonzero(shelf.has_text), np.empty(0, int)):
        for each in (explorer(shelf, method), explorer(shelf, method, "noise", 1.0)):
            lists = each.lists(sources, 5)
            assert ((lists != NO_ITEM).sum(axis=1) == shelf.has_text.sum() - 1).all()
            assert (np.isfinite(each.space.paired(sources, lists)) == (lists != NO_ITEM)).all()
