"""Evaluate: each run's final lists, and the figures that follow from them."""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core import tables
from thaw_core.exposure import Boost, Mixer
from thaw_core.settings import Exposure
from thaw_core.shortlists import tops_of
from thaw_core.tasks import Task
from thaw_core.topk import NO_ITEM
from thaw_jobs import delta
from thaw_jobs.curves import Probes, by_run, curves, operating_point
from thaw_jobs.figures import figures
from thaw_jobs.session import partitions

_POINTS = pa.schema(
    {
        "run": pa.string(),
        "level": pa.float64(),
        "offset": pa.float64(),
        "cap": pa.int32(),
        "chosen_by": pa.string(),
    }
)
_RANKINGS = """run string, user_id string, timestamp timestamp, items array<string>,
    cold_items array<string>, is_fallback boolean, best_cold array<int>"""


def run(spark: SparkSession, task: Task) -> None:
    runs, exposure = task.params["runs"], Exposure(**task.params["exposure"])
    catalog = tables.read(task.inputs["catalog"], ["item", "item_id", "is_cold"]).sort_by("item")
    is_cold = catalog["is_cold"].to_numpy()
    each = [delta.read(spark, task, run).withColumn("run", F.lit(run)) for run in runs]
    shortlists = reduce(DataFrame.union, each).where("not is_probe")
    shortlists = shortlists.coalesce(partitions(spark))
    probes = dict(zip(runs, map(Probes, each), strict=True))

    curve_rows = curves(shortlists, probes, is_cold)
    chosen = task.inputs.get("validation_curves")
    basis = tables.read(chosen) if chosen else curve_rows
    points = [operating_point(run, probes[run], basis, exposure) for run in runs]

    boosts = {point.run: point.boost for point in points}
    lists = rankings(shortlists, boosts, catalog["item_id"].combine_chunks()).cache()
    queries = delta.read(spark, task, "queries")
    metrics, comparisons = figures(lists, queries, runs, int(is_cold.sum()), task.params["seed"])
    delta.write(task, "rankings", lists.drop("best_cold"))
    tables.write(task, "curves", curve_rows)
    tables.write(task, "exposure", pa.Table.from_pylist([point.row() for point in points], _POINTS))
    tables.write(task, "comparisons", comparisons)
    tables.write(task, "metrics", metrics)


def rankings(shortlists: DataFrame, boosts: dict[str, Boost], item_ids: pa.Array) -> DataFrame:
    """The final lists. `cold_items` are those of a list that are cold."""
    ids = shortlists.sparkSession.sparkContext.broadcast(item_ids.cast(pa.string()))

    def named(lists: np.ndarray, keep: np.ndarray) -> pa.ListArray:
        ends = np.concatenate([[0], keep.sum(axis=1).cumsum()]).astype(np.int32)
        return pa.ListArray.from_arrays(ends, ids.value.take(lists[keep]))

    def merge(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for run, batch in by_run(batches):
            lists, is_cold = Mixer(*tops_of(batch)).lists(boosts[run])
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
