"""Run the stages from a file of votes to agreement.html, with a list in place of Spark's RDD."""

import html
import json
import re
from types import SimpleNamespace

from corpora import TITLES, item_rows
from making import make_task, outputs_of, stored

from thaw.annotation.reading import JudgmentsFile
from thaw.runtime.workspace import Workspace
from thaw.stages import judgments, summary
from thaw_core.stages import progress
from thaw_core.stages.specs.preparing import JudgmentsTask
from thaw_core.stages.specs.similarity import AgreementTask, SummaryTask
from thaw_jobs.stages import agreement


class FakeRDD(list):
    def map(self, function):
        return FakeRDD(map(function, self))

    def collect(self):
        return self


SPARK = SimpleNamespace(sparkContext=SimpleNamespace(parallelize=lambda rows, _: FakeRDD(rows)))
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


def build_report(folder, rows, methods=("random",)):
    (folder / "votes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    params = JudgmentsFile.at(folder / "votes.jsonl").model_dump() | {"max_rejected": 0}
    inputs = {"items": stored(folder / "items", item_rows(TITLES))}
    judgments.run(merging := make_task(folder, JudgmentsTask, params, inputs), None)
    inputs |= outputs_of(merging)
    params = {"methods": list(methods), "seed": 0}
    agreement.run(
        SPARK, scoring := make_task(folder, AgreementTask, params, inputs | {"vectors": {}})
    )
    inputs |= outputs_of(scoring)
    summary.run(make_task(folder, SummaryTask, {}, inputs), Workspace(folder))
    page = (folder / "agreement.html").read_text()
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())
    return SimpleNamespace(page=page, text=text, told=progress.told(merging), **inputs)
