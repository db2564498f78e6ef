"""Judgments as people save them, and the round trip through a crowd."""

import gzip
import json

import pandas as pd
import pytest
from corpora import TITLES, item_rows, make_review_workspace
from liquid import Environment
from making import make_task, outputs_of, rows_of, stored

import thaw
from thaw.annotation import reading
from thaw.annotation.reading import JudgmentsFile
from thaw.stages import judgments
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.stages import progress
from thaw_core.stages.specs.preparing import JudgmentsTask

IDS = ("007", "7", "8", "NA")
ROWS = [
    {"query": "007", "candidates": ["7", "8"], "choice": "8"},
    {"query": "7", "candidates": ["NA", "8"], "choice": None},
]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
CSV = 'query,candidates,choice\n007,"[""7"", ""8""]",8\n7,"[""NA"", ""8""]",\n'
SPREADSHEET = pd.DataFrame(ROWS).rename(columns=str.upper).to_csv(sep=";", index=False)


@pytest.fixture
def judge(tmp_path):
    def run(path, ids=IDS):
        items = stored(tmp_path / "items", item_rows(dict.fromkeys(ids, "a title")))
        params = JudgmentsFile.at(path).model_dump() | {"max_rejected": 0.05}
        task = make_task(tmp_path / "task", JudgmentsTask, params, {"items": items})
        judgments.run(task, None)
        return outputs_of(task) | {"told": progress.told(task)}

    return run


def written(folder, rows, name="votes.jsonl"):
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES.encode()),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
        ("a.json", ("\ufeff" + LINES.replace("\n", "\r\n\r\n").replace('"8"', "8")).encode()),
        ("a.jsonl", LINES.replace('"choice": "8"', '"Choice": 8.0').encode()),
        ("a.csv", CSV.encode()),
        ("a.csv", pd.DataFrame(ROWS).to_csv().replace(",8\n", ",8.0\n").encode()),
        ("a.csv", f"\ufeffRound 1\n{SPREADSHEET};;\n".replace("\n", "\r\n").encode()),
        ("a.parquet", pd.DataFrame(ROWS).to_parquet()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_way_of_saving_gives_the_same_judgments(judge, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    found = judge(tmp_path / name)
    assert rows_of(found["judgments"], "query", "candidates", "choice") == [
        ("007", ["7", "8"], "8"),
        ("7", ["8", "NA"], None),
    ]
    assert rows_of(found["rejected_votes"], "reason") == []


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b"", "no answer yet"),
        ("a.jsonl", json.dumps(ROWS).encode(), "one JSON array"),
        ("a.jsonl", LINES.replace("choice", "pick").encode(), "no choice column"),
        ("a.jsonl", LINES.replace("8", "9").encode(), "not in the catalog"),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-12], "cannot be read"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.csv", CSV.replace("query", "item").encode(), "no query column"),
        ("a.xlsx", b"PK", "format .* is unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused_with_its_cause(judge, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        judge(tmp_path / name)


@pytest.mark.parametrize(("limit", "value"), [("MAX_VOTES", 1), ("MAX_BYTES", 99)])
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(reading, limit, value)
    with pytest.raises(InputError, match="which is the limit"):
        JudgmentsFile.at(written(tmp_path, ROWS))


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (ROWS[0] | {"choice": "NA"}, "the choice is not a candidate"),
        (ROWS[0] | {"candidates": ["8", 8]}, "a candidate is repeated"),
        (ROWS[0] | {"candidates": "7 8"}, "candidates is not a list of 2 to 16 ids"),
        ({"query": "7", "candidates": ["NA", "8"]}, "no choice"),
        (ROWS[0] | {"choice": "7", "labelled_by": "model"}, "not a person's"),
        ("text", "malformed line"),
    ],
)
def test_one_bad_row_is_set_aside_with_its_reason(judge, tmp_path, row, reason):
    found = judge(written(tmp_path, [*ROWS, row]))
    assert rows_of(found["rejected_votes"], "reason") == [(reason,)]
    assert rows_of(found["judgments"], "choice", "votes") == [("8", 1), (None, 1)]


def test_a_reviewer_has_one_vote_on_a_task(judge, tmp_path):
    rows = [ROWS[0] | {"reviewer": "x", "choice": "7"}] * 3
    rows += [ROWS[0] | {"reviewer": name} for name in "yz"]
    assert rows_of(judge(written(tmp_path, rows))["judgments"], "choice", "votes") == [("8", 3)]


@pytest.fixture
def job(tmp_path):
    """The input manifest, and a function that writes what AWS documents as a job's output."""
    titles = {
        name: f"<script>{title}</script> {{{{ 6 | times: 7 }}}}" for name, title in TITLES.items()
    }
    images = dict.fromkeys(TITLES, 'https://pictures.invalid/a.png" onload="x')
    workspace = make_review_workspace(
        tmp_path, titles, images, descriptions=dict.fromkeys(TITLES, "<u>Fine")
    )
    manifest, template = thaw.crowd(workspace.path, tmp_path / "crowd")
    lines = [json.loads(line) for line in manifest.read_text().splitlines()]

    def finish(label_of, reference=None):
        output = [lines[0]]  # not labelled yet
        for n, line in enumerate(lines[1:]):
            name = f"annotations/worker-response/iteration-1/{n}/2024-03-08_23:06:49.json"
            answers = [
                {"workerId": worker, "answerContent": {"choice": {"label": label_of(line)}}}
                for worker in ("made-up-1", "made-up-2")
            ]
            (tmp_path / "job" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "job" / name).write_text(json.dumps({"answers": answers}))
            about = {"type": "groundTruth/custom", "human-annotated": "no"}
            about["worker-response-ref"] = reference or f"s3://bucket/job/{name}"
            output.append(line | {"job": {}, "job-metadata": about})
        (tmp_path / "job/manifests/output").mkdir(parents=True, exist_ok=True)
        return written(tmp_path / "job/manifests/output", output, "output.manifest")

    return lines, template.read_text(), finish


def test_the_crowds_page_shows_titles_as_text_and_no_method(job):
    lines, template, _ = job
    page = Environment().from_string(template).render(task={"input": lines[0]})
    assert (
        page.count("&lt;script&gt;") == page.count("{{ 6 | times: 7 }}") == page.count("<img") == 5
    )
    assert page.count("<script") == 1
    assert page.count("&lt;u&gt;Fine") == 5
    assert 'onload="x' not in page
    assert "tfidf" not in json.dumps(lines)


def test_a_crowds_answers_come_back_as_the_items_that_they_named(job, judge):
    lines, _, finish = job

    def right_or_third(line):
        return str(1 + line["candidates"].index(line["query"])) if is_check(line) else "3"

    def is_check(line):
        return line["query"] in line["candidates"]

    found = judge(finish(right_or_third), TITLES)
    wanted = [(x["query"], x["candidates"][2], 2) for x in lines[1:] if not is_check(x)]
    assert rows_of(found["judgments"], "query", "choice", "votes") == sorted(wanted, key=repr)
    assert set(tables.read(found["reviewers"])["failed_checks"].to_pylist()) == {0}
    assert "not people's" in found["told"][0]


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (
            "s3://bucket/job/annotations/worker-response/../../../secret.json",
            "no worker's response",
        ),
        ("s3://bucket/job/annotations/worker-response/gone.json", "whole output folder"),
    ],
)
def test_a_manifest_reaches_only_its_own_jobs_answers(job, reference, cause):
    with pytest.raises(InputError, match=cause):
        JudgmentsFile.at(job[2](lambda _: "1", reference))


def test_only_other_votes_make_judgments_stale(tmp_path):
    judged = JudgmentsFile.at(written(tmp_path, ROWS))
    written(tmp_path, ROWS[::-1])
    assert not judged.has_changed
    written(tmp_path, ROWS[:1])
    assert judged.has_changed
