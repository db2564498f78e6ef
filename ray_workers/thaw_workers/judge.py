"""Judge: the LLM's preference for each pair, asked in batches that are kept as they finish."""

from functools import partial
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core import progress, tables
from thaw_core.judges import choice, lift
from thaw_core.judges.language_model import LanguageModel
from thaw_core.schemas import PREFERENCES
from thaw_core.settings import Judge
from thaw_core.tasks import Task
from thaw_workers.placement import Placement, place
from thaw_workers.pool import work_through

TITLES_PER_PART = 16
_BASELINES = pa.schema({"title": pa.string(), "log_likelihood": pa.float64()})


class BaselineActor:
    """Scores titles after an empty history: lift's second term, needed once for each title."""

    def __init__(self, settings: Judge, parts: tables.Parts, device: str) -> None:
        self.model, self.parts = LanguageModel(settings.model, settings.revision, device), parts

    def __call__(self, job: tuple[int, list[str]]) -> None:
        number, titles = job
        scores = lift.log_likelihoods(self.model, [], titles)
        self.parts.write(number, pa.table({"title": titles, "log_likelihood": scores}))


class JudgeActor:
    def __init__(
        self, settings: Judge, parts: tables.Parts, baselines: dict[str, float], device: str
    ) -> None:
        model, self.parts = LanguageModel(settings.model, settings.revision, device), parts
        self.ask = (
            partial(lift.preferences, model, baselines=baselines)
            if settings.asking == "lift"
            else partial(choice.preferences, model)
        )

    def __call__(self, batch: int) -> None:
        queries = tables.read(self.parts.task.inputs["pairs"], where=pc.field("batch") == batch)
        rows = []
        for query in queries.sort_by("key").to_pylist():
            answers = self.ask(query["history_titles"], query["candidate_titles"])
            for (a, b), answer in zip(combinations(query["candidates"], 2), answers, strict=True):
                rows.append(query | {"item_a": a, "item_b": b, "probability": answer})
        self.parts.write(batch, pa.Table.from_pylist(rows, PREFERENCES))


def run(tasks: list[Task]) -> None:
    for task in tasks:
        settings, placement = Judge(**task.params["judge"]), place(task.resources.actors, 4)
        count, titles = _survey(task)
        baselines = (
            _baselines(task, settings, titles, placement) if settings.asking == "lift" else {}
        )
        parts = tables.Parts(task, "preferences", PREFERENCES)
        batches = parts.missing(count)
        start = partial(JudgeActor, settings, parts, baselines, placement.device)
        for done, _ in enumerate(work_through(batches, start, placement), count - len(batches) + 1):
            progress.report(task, done, count, "pairs")
        parts.commit(count)


def _survey(task: Task) -> tuple[int, list[str]]:
    """The number of batches, and the distinct titles of the candidates."""
    count, titles = 0, set()
    pairs = tables.dataset(task.inputs["pairs"])
    for rows in pairs.to_batches(columns=["batch", "candidate_titles"]):
        count = max(count, rows["batch"].to_numpy().max(initial=-1) + 1)
        titles.update(rows["candidate_titles"].flatten().unique().to_pylist())
    return int(count), sorted(titles)


def _baselines(
    task: Task, settings: Judge, titles: list[str], placement: Placement
) -> dict[str, float]:
    parts, size = tables.Parts(task, "baselines", _BASELINES), TITLES_PER_PART
    count = -(-len(titles) // size)
    jobs = [(n, titles[n * size : (n + 1) * size]) for n in parts.missing(count)]
    start = partial(BaselineActor, settings, parts, placement.device)
    for done, _ in enumerate(work_through(jobs, start, placement), count - len(jobs) + 1):
        progress.report(task, done, count, "titles")
    rows = (row for n in range(count) for row in parts.read(n).to_pylist())
    return {row["title"]: row["log_likelihood"] for row in rows}
