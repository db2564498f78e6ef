"""Reviewers' names, and what thaw 0.3.1 stored. The literals of format 1 must never change."""

import json
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest
from corpora import TITLES, make_review_workspace

from thaw.annotation.queue import AnnotationQueue, Reviewer
from thaw.annotation.store import VoteStore
from thaw.runtime.workspace import Workspace
from thaw.stages.propose import read_review_tasks
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.similarity.choices import Choices
from thaw_core.similarity.votes import Vote

FORMAT_1 = """
CREATE TABLE votes (
    id integer primary key, task text not null, reviewer text not null, labelled_by text not null,
    query text not null, candidates text not null, choice text, at text not null, undone_at text
);
CREATE UNIQUE INDEX once on votes (labelled_by, reviewer, task) where undone_at is null;
INSERT INTO votes VALUES
(1, '1c56ced2880a93a4edc07f06', 'tabber', 'people', 'q', '["a", "b"]', 'a',
    '2026-01-01T09:00:00+00:00', NULL),
(2, '0a69b270b81796642eb06a15', 'tabber', 'people', 'r', '["b", "a"]', 'a',
    '2026-01-01T09:01:00+00:00', '2026-01-01T09:02:00+00:00'),
(3, '0a69b270b81796642eb06a15', 'tabber', 'people', 'r', '["b", "a"]', NULL,
    '2026-01-01T09:03:00+00:00', NULL),
(4, '1c56ced2880a93a4edc07f06', 'Tabber', 'people', 'q', '["b", "a"]', 'b',
    '2026-01-02T09:00:00+00:00', NULL),
(5, '1c56ced2880a93a4edc07f06', 'other', 'people', 'q', '["a", "b"]', 'a',
    '2026-01-02T09:01:00+00:00', NULL);
PRAGMA user_version = 1;
"""
TASK = "1c56ced2880a93a4edc07f06"


def run_sql(store, script=""):
    with closing(sqlite3.connect(store.path)) as database:
        database.executescript(script)
        return list(database.iterdump()), database.execute("pragma user_version").fetchone()


def current_votes(store):
    return [(vote["reviewer"], vote["query"], vote["choice"]) for vote in store.votes()]


@pytest.fixture
def old(tmp_path):
    run_sql(store := VoteStore(Workspace.create(tmp_path)), FORMAT_1)
    return store


def test_format_1_opens_unchanged_and_the_later_of_two_spellings_stands(old):
    before = run_sql(old)
    old.create()
    assert current_votes(old) == [("tabber", "r", None), ("Tabber", "q", "b"), ("other", "q", "a")]
    assert run_sql(old) == before


def test_a_new_answer_or_an_undo_reaches_every_spelling(old):
    old.add(Vote("q", ("a", "b"), None, "TABBER"))
    assert current_votes(old) == [("tabber", "r", None), ("other", "q", "a"), ("TABBER", "q", None)]
    old.undo("people", "tabber", TASK)
    assert current_votes(old) == [("tabber", "r", None), ("other", "q", "a")]


def test_a_format_1_task_gains_descriptions_and_keeps_its_answers(tmp_path):
    workspace = make_review_workspace(tmp_path, descriptions={"tent-mini": "Sleeps one."})
    names = ["tent-mini", "tent-large", "candle-mini", "guitar-small", "tent-green"]
    row = {"place": 0, "task": "ddffa056092ed3fe1f858b3f", "query": names[0]}
    row |= {"candidates": names[1:], "proposed_by": ["tfidf", "bm25", "random", "tfidf"]}
    row["shown"] = [{"title": name, "image": ""} for name in names]
    plan = workspace.plans["similar"]
    task = workspace.task(plan.writers["tasks"], plan.settings.resources)
    tables.write(task.outputs.tasks.path, pa.Table.from_pylist([row]), task.outputs.tasks.stamp)
    values = f"6, '{row['task']}', 'Tabber', 'people', 'tent-mini', "
    values += f"'{json.dumps(names[1:])}', NULL, '2026-01-03T09:00:00+00:00', NULL"
    run_sql(store := VoteStore(workspace), f"{FORMAT_1} INSERT INTO votes VALUES ({values});")
    queue = AnnotationQueue(read_review_tasks(workspace), store, 3, tmp_path)
    assert queue.view(Reviewer(name="new"))["items"][0]["description"] == "Sleeps one."
    view = queue.view(Reviewer(name="tabber", is_automated=False))
    assert (view["done"], view["task"]) == (1, None)


def test_format_1_judgments_still_give_their_choices():
    row = {"task": TASK, "query": "q", "candidates": ["a", "b"], "choice": "a"}
    row |= {"shares": [0.5, 0.0], "votes": 2, "labelled_by": "people"}
    choices = Choices.from_judgments(pa.Table.from_pylist([row]), pa.array(["b", "a", "q"]))
    assert (choices.candidates.tolist(), choices.chosen.tolist()) == ([[1, 0]], [[0.5, 0]])


def test_a_later_format_is_refused(old):
    run_sql(old, "pragma user_version = 2")
    with pytest.raises(InputError, match="has format 2: upgrade thaw"):
        old.votes()


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    return read_review_tasks(make_review_workspace(tmp_path_factory.mktemp("shop")))


@pytest.fixture
def store(tmp_path):
    (store := VoteStore(Workspace.create(tmp_path))).create()
    return store


@pytest.mark.parametrize(
    ("first", "second", "done"),
    [
        ("Tabber", "tabber", 1),
        ("two  words", " Two\N{NO-BREAK SPACE}Words", 1),
        ("caf\u00e9", "CAFE\u0301", 1),
        ("caf\u00e9", "cafe", 0),
    ],
)
def test_case_and_spacing_make_no_new_reviewer(tasks, store, tmp_path, first, second, done):
    queue, reviewer = AnnotationQueue(tasks, store, 3, tmp_path), Reviewer(name=first)
    queue.answer(reviewer, queue.view(reviewer)["task"], 1)
    assert queue.view(Reviewer(name=second))["done"] == done


def test_an_open_page_cannot_answer_a_task_that_a_restart_has_reordered(tasks, store, tmp_path):
    reordered = [task | {"candidates": task["candidates"][::-1]} for task in tasks]
    shown = AnnotationQueue(tasks, store, 3, tmp_path).view(Reviewer(name="x"))["task"]
    assert shown in AnnotationQueue(tasks, store, 3, tmp_path).tasks
    assert shown not in AnnotationQueue(reordered, store, 3, tmp_path).tasks


def test_a_web_address_is_never_read_as_a_file(tmp_path):
    tasks = read_review_tasks(
        make_review_workspace(tmp_path, images=dict.fromkeys(TITLES, "http://../items.csv"))
    )
    queue = AnnotationQueue(tasks, None, 1, tmp_path)
    assert queue.picture(next(iter(queue.tasks)), 0) is None
