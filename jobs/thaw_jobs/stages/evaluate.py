"""Evaluate: each run's lists under the frozen protocol, and the figures that follow from them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from thaw_core.data.arrays import id_lists
from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import EXPOSURE, RANKINGS
from thaw_core.evaluation.figures import metric_tables
from thaw_core.evaluation.metrics import hits_at, ranks_in
from thaw_core.ranking.exposure import Boost, ExposureReranker
from thaw_core.ranking.shortlists import tops_of
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings import CUTOFFS
from thaw_core.stages import parts
from thaw_core.stages.specs.evaluating import EvaluateTask
from thaw_core.stages.tables import RankingsTable
from thaw_jobs.curves import ShortlistsFile, calibration_samples, curves, operating_point
from thaw_jobs.mapping import FILES_PER_TASK, files_of, map_jobs
from thaw_jobs.rankings import CatalogReader, copy_lists, score_lists


def run(spark: SparkSession, task: EvaluateTask) -> None:
    inputs, outputs, params = task.inputs, task.outputs, task.params
    catalog = CatalogReader(inputs.catalog)
    shortlists = [
        ShortlistsFile(run, file)
        for run, table in inputs.shortlists.items()
        for file in files_of(table)
    ]
    samples = calibration_samples(spark, shortlists, inputs.shortlists)
    curve_rows = curves(spark, shortlists, samples, catalog)
    basis = inputs.validation_curves.read() if inputs.validation_curves else curve_rows
    points = [operating_point(run, samples[run], basis, params.exposure) for run in samples]
    boosts = {point.run: point.boost for point in points}
    files, hits_among_cold = write_lists(spark, shortlists, boosts, catalog, outputs.rankings)
    if inputs.baseline_lists:
        files += copy_lists(spark, inputs.baseline_lists, outputs.rankings, params.runs)[0]
    parts.commit(outputs.rankings, files, RANKINGS.names)
    sums = score_lists(spark, outputs.rankings, inputs.queries, catalog, params.seed)
    metrics, comparisons = metric_tables(
        sums, params.runs, catalog.count_cold(), params.seed, hits_among_cold
    )
    outputs.curves.write(curve_rows)
    outputs.exposure.write(pa.Table.from_pylist([point.row() for point in points], EXPOSURE))
    outputs.comparisons.write(comparisons)
    outputs.metrics.write(metrics)


def write_lists(
    spark: SparkSession,
    shortlists: list[ShortlistsFile],
    boosts: dict[str, Boost],
    catalog: CatalogReader,
    rankings: RankingsTable,
) -> tuple[list[str], dict[str, NDArray]]:
    """Write the final lists. Return the files, and each run's hits in its cold shortlists."""

    def write(file: ShortlistsFile) -> tuple[list[str], NDArray]:
        hits = np.zeros(len(CUTOFFS), np.int64)

        def merged() -> Iterator[pa.RecordBatch]:
            for batch in file.rows(is_probe=False):
                (warm, cold), targets = tops_of(batch), Ragged.from_arrow(batch["targets"])
                hits[:] += hits_at(ranks_in(cold.items, targets), CUTOFFS).sum(axis=0)
                lists, is_cold = ExposureReranker(warm, cold).lists(boosts[file.run])
                yield pa.record_batch(
                    {
                        "run": pa.repeat(file.run, len(batch)),
                        **{name: batch[name] for name in ("user_id", "timestamp")},
                        "items": id_lists(catalog.ids, lists, lists != NO_ITEM),
                        "cold_items": id_lists(catalog.ids, lists, is_cold),
                        "is_fallback": batch["is_fallback"],
                    }
                )

        return parts.write_files(rankings, merged()), hits

    files, totals = [], {run: np.zeros(len(CUTOFFS), np.int64) for run in boosts}
    written = map_jobs(spark, write, shortlists, FILES_PER_TASK)
    for file, (names, hits) in zip(shortlists, written, strict=True):
        files += names
        totals[file.run] += hits
    return files, totals
