"""The agreement report's figures and verdict."""

import pytest
from agreement_reports import SOURCES, build_report, check, vote
from making import rows_of


def test_none_of_the_above_has_its_share_of_tied_votes(tmp_path):
    rows = [vote(query, name) for query in SOURCES[:9] for name in "xy"]
    found = build_report(tmp_path, [*rows, vote(SOURCES[9], "x"), vote(SOURCES[9], "y", None)])
    assert "in 5.0% of the tasks" in found.text
    assert "Votes were tied in 1 task," in found.text
    assert [query for query, tied in rows_of(found.judgments, "query", "is_tied") if tied] == [
        SOURCES[9]
    ]


def test_checks_and_dropped_votes_are_not_counted_as_votes(tmp_path):
    rows = [vote(query, name) for query in SOURCES[:3] for name in ("careful", "careless")]
    rows += [check(q, n, n == "careful") for q in SOURCES[:2] for n in ("careful", "careless")]
    found = build_report(tmp_path, rows)
    assert "had 3 votes" in found.text
    assert "careful 3 0 of 2" in found.text
    assert "careless 0 2 of 2 dropped" in found.text
    assert found.told[0].startswith("3 tasks, from 3 votes")
    assert rows_of(found.votes, "reviewer") == [("careful",)] * 5
    assert len(rows_of(found.rejected_votes, "reason")) == 5


def test_spellings_of_a_name_in_a_file_are_one_reviewer(tmp_path):
    rows = [vote(SOURCES[0], "Tabber"), vote(SOURCES[0], "tabber"), vote(SOURCES[1], "tabber")]
    found = build_report(tmp_path, rows)
    assert rows_of(found.reviewers, "reviewer", "votes") == [("tabber", 2)]


@pytest.fixture(scope="module")
def two_tasks(tmp_path_factory):
    rows = [vote(query, "x") for query in SOURCES[:2]]
    return build_report(tmp_path_factory.mktemp("two"), rows, ["tfidf", "random", "bm25"])


def test_an_exact_tie_has_no_single_winner(two_tasks):
    assert "tfidf and bm25 tie for the best agreement" in two_tasks.text
    assert two_tasks.page.count('class="best"') == 2


def test_two_tasks_give_wide_intervals_and_tell_no_methods_apart(two_tasks):
    found = {row[0]: row[1:] for row in rows_of(two_tasks.agreement, "method", "low", "high")}
    assert found["tfidf"] == pytest.approx((0.025**0.5, 1), abs=0.015)
    assert all(low < 0 < high for low, high in rows_of(two_tasks.agreement_gaps, "low", "high"))
    assert "cannot tell them from random" in two_tasks.text
