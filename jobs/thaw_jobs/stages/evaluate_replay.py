"""Evaluate the replay: every run's replayed lists, and the figures that follow from them."""

from pyspark.sql import SparkSession

from thaw_core.data.schemas import RANKINGS
from thaw_core.evaluation.figures import breakdown_table, metric_tables
from thaw_core.stages import parts
from thaw_core.stages.specs.evaluating import EvaluateReplayTask
from thaw_jobs.rankings import CatalogReader, copy_lists, score_lists


def run(spark: SparkSession, task: EvaluateReplayTask) -> None:
    inputs, outputs, runs, seed = task.inputs, task.outputs, task.params.runs, task.params.seed
    rankings, catalog = outputs.replay_rankings, CatalogReader(inputs.catalog)
    files, replayed = copy_lists(spark, inputs.lists, rankings, runs)
    frozen_files, _ = copy_lists(spark, inputs.rankings, rankings, set(runs) - replayed)
    parts.commit(rankings, files + frozen_files, RANKINGS.names)
    sums = score_lists(spark, rankings, inputs.queries, catalog, seed)
    metrics, comparisons = metric_tables(sums, runs, catalog.count_cold(), seed, {})
    outputs.replay_breakdown.write(breakdown_table(sums))
    outputs.replay_comparisons.write(comparisons)
    outputs.replay_metrics.write(metrics)
