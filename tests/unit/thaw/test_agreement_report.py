"""From a file of votes to agreement.html. Spark only spreads the methods, so a list stands in."""

import html
import json
import re
from types import SimpleNamespace

import pytest
from browsing import PHONE, chromium, overflows
from making import make_task, outputs_of, rows_of, stored
from shelves import TITLES, item_rows

from thaw.annotation.reading import JudgmentsFile
from thaw.runtime.workspace import Workspace
from thaw.stages import judgments, summary
from thaw_core.stages import progress
from thaw_jobs.stages import agreement


class Spread(list):
    def map(self, function):
        return Spread(map(function, self))

    def collect(self):
        return self


SPARK = SimpleNamespace(sparkContext=SimpleNamespace(parallelize=lambda rows, _: Spread(rows)))
SOURCES = [name for name in TITLES if not name.startswith("candle") and "mini" not in name]


def vote(query, reviewer, choice="alike"):
    """Of two candidates, one shares a word with the source, and the other none."""
    options = {"alike": query.split("-")[0] + "-mini", "unlike": "candle-mini"}
    candidates = list(options.values())
    row = {"query": query, "candidates": candidates, "choice": options.get(choice)}
    return row | {"reviewer": reviewer}


def check(query, reviewer, is_passed):
    row = {"query": query, "candidates": [query, "candle-mini"], "reviewer": reviewer}
    return row | {"choice": query if is_passed else None}


def report(folder, rows, methods=("random",)):
    (folder / "votes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    params = JudgmentsFile.at(folder / "votes.jsonl").model_dump() | {"max_rejected": 0}
    inputs = {"items": stored(folder / "items", item_rows(TITLES))}
    outputs = "judgments votes rejected_votes reviewers"
    judgments.run(merging := make_task(folder, "judgments", params, inputs, outputs), None)
    inputs |= outputs_of(merging)
    params, outputs = {"methods": list(methods), "seed": 0}, "agreement agreement_gaps diversity"
    agreement.run(SPARK, scoring := make_task(folder, "agreement", params, inputs, outputs))
    inputs |= outputs_of(scoring)
    summary.run(make_task(folder, "summary", {}, inputs, "summary"), Workspace(folder))
    page = (folder / "agreement.html").read_text()
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())
    return SimpleNamespace(page=page, text=text, told=progress.told(merging), **inputs)


def test_none_of_the_above_has_its_share_of_tied_votes(tmp_path):
    rows = [vote(query, name) for query in SOURCES[:9] for name in "xy"]
    found = report(tmp_path, [*rows, vote(SOURCES[9], "x"), vote(SOURCES[9], "y", None)])
    assert "in 5.0% of the tasks" in found.text
    assert "Votes were tied in 1 task," in found.text
    assert [query for query, tied in rows_of(found.judgments, "query", "is_tied") if tied] == [
        SOURCES[9]
    ]


def test_checks_and_dropped_votes_are_not_counted_as_votes(tmp_path):
    rows = [vote(query, name) for query in SOURCES[:3] for name in ("careful", "careless")]
    rows += [check(q, n, n == "careful") for q in SOURCES[:2] for n in ("careful", "careless")]
    found = report(tmp_path, rows)
    assert "had 3 votes" in found.text
    assert "careful 3 0 of 2" in found.text
    assert "careless 0 2 of 2 dropped" in found.text
    assert found.told[0].startswith("3 tasks, from 3 votes")
    assert rows_of(found.votes, "reviewer") == [("careful",)] * 5
    assert len(rows_of(found.rejected_votes, "reason")) == 5


def test_spellings_of_a_name_in_a_file_are_one_reviewer(tmp_path):
    rows = [vote(SOURCES[0], "Tabber"), vote(SOURCES[0], "tabber"), vote(SOURCES[1], "tabber")]
    found = report(tmp_path, rows)
    assert rows_of(found.reviewers, "reviewer", "votes") == [("tabber", 2)]


@pytest.fixture(scope="module")
def two_tasks(tmp_path_factory):
    rows = [vote(query, "a-long-name-" * 6 + "x" * 60) for query in SOURCES[:2]]
    return report(tmp_path_factory.mktemp("two"), rows, ["tfidf", "random", "bm25"])


def test_an_exact_tie_has_no_single_winner(two_tasks):
    assert "tfidf and bm25 tie for the best agreement" in two_tasks.text
    assert two_tasks.page.count('class="best"') == 2


def test_two_tasks_give_wide_intervals_and_tell_no_methods_apart(two_tasks):
    found = {row[0]: row[1:] for row in rows_of(two_tasks.agreement, "method", "low", "high")}
    assert found["tfidf"] == pytest.approx((0.025**0.5, 1), abs=0.015)
    assert all(low < 0 < high for low, high in rows_of(two_tasks.agreement_gaps, "low", "high"))
    assert "cannot tell them from random" in two_tasks.text


def test_the_report_is_readable_on_a_phone(two_tasks):
    with chromium() as browser:
        page = browser.new_page(viewport=PHONE)
        page.set_content(two_tasks.page)
        assert not overflows(page)
        label = page.locator("svg text", has_text="distinct items").first
        assert label.bounding_box()["height"] >= 10
