"""Agreement: score each method against the judgments, and compute the diversity curves."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from thaw_core.data.schemas import AGREEMENT_GAPS, DIVERSITY
from thaw_core.settings.methods import Exploration
from thaw_core.similarity import curves, feedback
from thaw_core.similarity.exploring import Explorer
from thaw_core.similarity.intervals import Interval, IntervalEstimator
from thaw_core.stages.specs.similarity import AgreementTask
from thaw_core.store.corpus import read_corpus
from thaw_jobs.mapping import map_jobs

Row = dict[str, Any]
Curves = dict[tuple[str, Exploration], list[curves.DiversityPoint]]


def run(spark: SparkSession, task: AgreementTask) -> None:
    corpus, methods = read_corpus(task), task.params.methods
    intervals = IntervalEstimator(corpus.choices.sources, corpus.seed)
    keys = curves.select_curves(methods) if corpus.is_eligible.sum() > 1 else []
    # One Spark job, so that no core waits between the two kinds. The curves take longest.
    jobs: list[Callable[[], Any]] = [partial(compute_curve, task, *key) for key in keys]
    jobs += [partial(score_method, task, method) for method in methods]
    results = map_jobs(spark, lambda job: job(), jobs)
    curve_points = dict(zip(keys, results[: len(keys)], strict=True))
    credits = dict(zip(methods, results[len(keys) :], strict=True))
    labels = task.inputs.judgments.read(["labelled_by"])["labelled_by"].unique()
    shared_columns = {
        "tasks": len(corpus.choices),
        "labelled_by": ", ".join(sorted(labels.to_pylist())),
    }
    rows = [
        {"method": m} | _interval_columns(intervals.mean(credits[m]), "agreement") | shared_columns
        for m in methods
    ]
    gaps = [
        {"method": one, "baseline": other}
        | _interval_columns(intervals.difference(credits[one], credits[other]), "difference")
        for one, other in permutations(methods, 2)
    ]
    task.outputs.agreement.write(pa.Table.from_pylist(rows))
    task.outputs.agreement_gaps.write(pa.Table.from_pylist(gaps, AGREEMENT_GAPS))
    task.outputs.diversity.write(
        pa.Table.from_pylist([*_diversity_rows(curve_points, intervals)], DIVERSITY)
    )


def score_method(task: AgreementTask, method: str) -> NDArray:
    """Return the method's credit on each task. It runs on an executor."""
    corpus = read_corpus(task)
    choices = corpus.choices
    if method == "feedback":
        scores = feedback.cross_validated_scores(corpus.build_index("default"), choices)
    else:
        scores = corpus.build_index(method).score_pairs(choices.sources, choices.candidates)
    return choices.credit(scores)


def compute_curve(
    task: AgreementTask, method: str, strategy: Exploration
) -> list[curves.DiversityPoint]:
    """Return one diversity curve, with TF-IDF as the reference. It runs on an executor."""
    corpus = read_corpus(task)
    explorer = Explorer(corpus.build_index(method), corpus.is_eligible, corpus.seed, strategy)
    return curves.diversity_curve(explorer, corpus.choices, reference=corpus.build_index("tfidf"))


def _diversity_rows(curve_points: Curves, intervals: IntervalEstimator) -> Iterator[Row]:
    """Yield the curves' rows. A gain is over epsilon-greedy at the same method and diversity."""
    for (method, strategy), points in curve_points.items():
        for point, epsilon_point in zip(points, curve_points[method, "epsilon"], strict=True):
            gain = intervals.difference(point.credit, epsilon_point.credit)
            yield (
                {"method": method, "exploration": strategy}
                | vars(point)
                | _interval_columns(intervals.mean(point.credit), "agreement")
                | _interval_columns(gain, "gain", "gain_")
            )


def _interval_columns(interval: Interval, name: str, prefix: str = "") -> Row:
    return {name: interval.value, f"{prefix}low": interval.low, f"{prefix}high": interval.high}
