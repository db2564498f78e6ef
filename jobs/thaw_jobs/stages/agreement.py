"""Agreement: each method against the judgments, and what each way of exploring costs."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from thaw_core.data.schemas import AGREEMENT_GAPS, DIVERSITY
from thaw_core.settings.methods import Way
from thaw_core.similarity import curves, feedback
from thaw_core.similarity.corpus import ItemCorpus
from thaw_core.similarity.exploring import Explorer
from thaw_core.similarity.intervals import Interval, Intervals
from thaw_core.stages.specs.similarity import AgreementTask

Row = dict[str, Any]
Curves = dict[tuple[str, Way], list[curves.DiversityPoint]]


def run(spark: SparkSession, task: AgreementTask) -> None:
    shelf, methods, context = ItemCorpus(task), task.params.methods, spark.sparkContext
    intervals, lines = Intervals(shelf.choices.sources, shelf.seed), curves.explored(methods)
    credits = context.parallelize(methods, len(methods)).map(lambda name: credit(task, name))
    found = dict(zip(methods, credits.collect(), strict=True))
    lines = lines if shelf.is_offered.sum() > 1 else []
    points = context.parallelize(lines, len(lines) or 1).map(lambda line: curve(task, *line))
    drawn = dict(zip(lines, points.collect(), strict=True))
    labels = task.inputs.judgments.read(["labelled_by"])["labelled_by"].unique()
    of_all = {"tasks": len(shelf.choices), "labelled_by": ", ".join(sorted(labels.to_pylist()))}
    rows = [{"method": m} | _named(intervals.mean(found[m]), "agreement") | of_all for m in methods]
    gaps = [
        {"method": one, "baseline": other}
        | _named(intervals.difference(found[one], found[other]), "difference")
        for one, other in permutations(methods, 2)
    ]
    task.outputs.agreement.write(pa.Table.from_pylist(rows))
    task.outputs.agreement_gaps.write(pa.Table.from_pylist(gaps, AGREEMENT_GAPS))
    task.outputs.diversity.write(pa.Table.from_pylist([*_rows(drawn, intervals)], DIVERSITY))


def credit(task: AgreementTask, method: str) -> NDArray:
    shelf = ItemCorpus(task)
    choices = shelf.choices
    if method == "feedback":
        return choices.credit(feedback.held_out_scores(shelf.space("default"), choices))
    return choices.credit(shelf.space(method).paired(choices.sources, choices.candidates))


def curve(task: AgreementTask, method: str, way: Way) -> list[curves.DiversityPoint]:
    shelf = ItemCorpus(task)
    explorer = Explorer(shelf.space(method), shelf.is_offered, shelf.seed, way)
    return curves.curve(explorer, shelf.choices, referee=shelf.space("tfidf"))


def _rows(drawn: Curves, intervals: Intervals) -> Iterator[Row]:
    """The gain is over epsilon-greedy on the same method, at the same diversity."""
    for (method, way), points in drawn.items():
        for point, plain in zip(points, drawn[method, "epsilon"], strict=True):
            yield (
                {"method": method, "exploration": way}
                | vars(point)
                | _named(intervals.mean(point.credit), "agreement")
                | _named(intervals.difference(point.credit, plain.credit), "gain", "gain_")
            )


def _named(interval: Interval, name: str, prefix: str = "") -> Row:
    return {name: interval.value, f"{prefix}low": interval.low, f"{prefix}high": interval.high}
