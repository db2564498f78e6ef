"""Evaluate: each run's lists under the frozen protocol, and the figures that follow from them."""

from collections.abc import Iterable, Iterator
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core.data.arrays import id_lists
from thaw_core.data.schemas import CURVES, EXPOSURE
from thaw_core.ranking.exposure import Boost, ExposureReranker
from thaw_core.ranking.shortlists import tops_of
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.stages.specs.evaluating import EvaluateTask
from thaw_jobs import delta
from thaw_jobs.curves import CalibrationSample, by_run, curves, operating_point
from thaw_jobs.metrics import compute_metrics
from thaw_jobs.session import partitions

_RANKINGS = """run string, user_id string, timestamp timestamp, items array<string>,
    cold_items array<string>, is_fallback boolean, best_cold array<int>"""


def run(spark: SparkSession, task: EvaluateTask) -> None:
    inputs, outputs = task.inputs, task.outputs
    catalog = inputs.catalog.read(["item", "item_id", "is_cold"]).sort_by("item")
    is_cold = catalog["is_cold"].to_numpy()
    lists, curve_rows, points = spark.createDataFrame([], _RANKINGS), CURVES.empty_table(), []
    if inputs.shortlists:
        each = {
            run: delta.read(spark, table).withColumn("run", F.lit(run))
            for run, table in inputs.shortlists.items()
        }
        shortlists = (
            reduce(DataFrame.union, each.values()).where("not is_probe").coalesce(partitions(spark))
        )
        samples = {run: CalibrationSample(rows) for run, rows in each.items()}
        curve_rows = curves(shortlists, samples, is_cold)
        basis = inputs.validation_curves.read() if inputs.validation_curves else curve_rows
        points = [operating_point(run, samples[run], basis, task.params.exposure) for run in each]
        boosts = {point.run: point.boost for point in points}
        lists = rankings(shortlists, boosts, catalog["item_id"].combine_chunks())
    if inputs.baseline_lists:
        lists = lists.unionByName(
            delta.read(spark, inputs.baseline_lists), allowMissingColumns=True
        )
    lists, queries = lists.cache(), delta.read(spark, inputs.queries)
    metrics, comparisons = compute_metrics(
        lists, queries, task.params.runs, int(is_cold.sum()), task.params.seed
    )
    delta.write(outputs.rankings, lists.drop("best_cold"))
    outputs.curves.write(curve_rows)
    outputs.exposure.write(pa.Table.from_pylist([point.row() for point in points], EXPOSURE))
    outputs.comparisons.write(comparisons)
    outputs.metrics.write(metrics)


def rankings(shortlists: DataFrame, boosts: dict[str, Boost], item_ids: pa.Array) -> DataFrame:
    """The final lists. `cold_items` are those of a list that are cold."""
    ids = shortlists.sparkSession.sparkContext.broadcast(item_ids.cast(pa.string()))

    def merge(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for run, batch in by_run(batches):
            lists, is_cold = ExposureReranker(*tops_of(batch)).lists(boosts[run])
            yield pa.record_batch(
                {
                    **{name: batch[name] for name in ("run", "user_id", "timestamp")},
                    "items": id_lists(ids.value, lists, lists != NO_ITEM),
                    "cold_items": id_lists(ids.value, lists, is_cold),
                    "is_fallback": batch["is_fallback"],
                    "best_cold": batch["cold_items"],
                }
            )

    return shortlists.mapInArrow(merge, _RANKINGS)
