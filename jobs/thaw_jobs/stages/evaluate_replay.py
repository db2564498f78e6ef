"""Evaluate the replay: every run's replayed lists, and the figures that follow from them."""

import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from thaw_core.stages.specs.evaluating import EvaluateReplayTask
from thaw_jobs import delta
from thaw_jobs.metrics import breakdown, compute_metrics


def run(spark: SparkSession, task: EvaluateReplayTask) -> None:
    inputs, outputs, runs = task.inputs, task.outputs, task.params.runs
    lists = delta.read(spark, inputs.lists)
    replayed = {row.run for row in lists.select("run").distinct().collect()}
    unchanging = F.col("run").isin([run for run in runs if run not in replayed])
    lists = lists.unionByName(delta.read(spark, inputs.rankings).where(unchanging))
    queries, cold_items = (
        delta.read(spark, inputs.queries),
        inputs.catalog.dataset().count_rows(pc.field("is_cold")),
    )
    measured = lists.withColumn("best_cold", F.lit(None).cast("array<int>"))
    metrics, comparisons = compute_metrics(measured, queries, runs, cold_items, task.params.seed)
    delta.write(outputs.replay_rankings, lists)
    outputs.replay_breakdown.write(breakdown(lists, queries))
    outputs.replay_comparisons.write(comparisons)
    outputs.replay_metrics.write(metrics)
