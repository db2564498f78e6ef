"""Evaluate: each run's final lists, and the figures that follow from them."""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core.data.schemas import EXPOSURE
from thaw_core.io import tables
from thaw_core.ranking.exposure import Boost, ExposureReranker
from thaw_core.ranking.shortlists import tops_of
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.stages.specs.ranking import EvaluateTask
from thaw_jobs import delta
from thaw_jobs.curves import CalibrationSample, by_run, curves, operating_point
from thaw_jobs.metrics import figures
from thaw_jobs.session import partitions

_RANKINGS = """run string, user_id string, timestamp timestamp, items array<string>,
    cold_items array<string>, is_fallback boolean, best_cold array<int>"""


def run(spark: SparkSession, task: EvaluateTask) -> None:
    runs, exposure = list(task.params.runs), task.params.exposure
    catalog = task.inputs.catalog.read(["item", "item_id", "is_cold"]).sort_by("item")
    is_cold = catalog["is_cold"].to_numpy()
    each = [
        delta.read(spark, task.inputs.shortlists[run]).withColumn("run", F.lit(run)) for run in runs
    ]
    shortlists = reduce(DataFrame.union, each).where("not is_probe")
    shortlists = shortlists.coalesce(partitions(spark))
    probes = dict(zip(runs, map(CalibrationSample, each), strict=True))

    curve_rows = curves(shortlists, probes, is_cold)
    chosen = task.inputs.validation_curves
    basis = tables.read(chosen) if chosen else curve_rows
    points = [operating_point(run, probes[run], basis, exposure) for run in runs]

    boosts = {point.run: point.boost for point in points}
    lists = rankings(shortlists, boosts, catalog["item_id"].combine_chunks()).cache()
    queries = delta.read(spark, task.inputs.queries)
    metrics, comparisons = figures(lists, queries, runs, int(is_cold.sum()), task.params.seed)
    delta.write(task.outputs.rankings, lists.drop("best_cold"))
    task.outputs.curves.write(curve_rows)
    task.outputs.exposure.write(pa.Table.from_pylist([point.row() for point in points], EXPOSURE))
    task.outputs.comparisons.write(comparisons)
    task.outputs.metrics.write(metrics)


def rankings(shortlists: DataFrame, boosts: dict[str, Boost], item_ids: pa.Array) -> DataFrame:
    """The final lists. `cold_items` are those of a list that are cold."""
    ids = shortlists.sparkSession.sparkContext.broadcast(item_ids.cast(pa.string()))

    def named(lists: np.ndarray, keep: np.ndarray) -> pa.ListArray:
        ends = np.concatenate([[0], keep.sum(axis=1).cumsum()]).astype(np.int32)
        return pa.ListArray.from_arrays(ends, ids.value.take(lists[keep]))

    def merge(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for run, batch in by_run(batches):
            lists, is_cold = ExposureReranker(*tops_of(batch)).lists(boosts[run])
            yield pa.record_batch(
                {
                    **{name: batch[name] for name in ("run", "user_id", "timestamp")},
                    "items": named(lists, lists != NO_ITEM),
                    "cold_items": named(lists, is_cold),
                    "is_fallback": batch["is_fallback"],
                    "best_cold": batch["cold_items"],
                }
            )

    return shortlists.mapInArrow(merge, _RANKINGS)
