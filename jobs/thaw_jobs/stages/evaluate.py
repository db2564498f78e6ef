"""Evaluate: each run's lists under the frozen protocol, and the figures that follow from them."""

from functools import reduce

import pyarrow as pa
from numpy.typing import NDArray
from pyspark import RDD
from pyspark.sql import SparkSession

from thaw_core.data.arrays import id_lists
from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import EXPOSURE, RANKINGS, SHORTLISTS
from thaw_core.evaluation.figures import metric_tables
from thaw_core.evaluation.metrics import hits_at, ranks_in
from thaw_core.ranking.exposure import Boost, ExposureReranker
from thaw_core.ranking.shortlists import tops_of
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings import CUTOFFS
from thaw_core.stages import parts
from thaw_core.stages.specs.evaluating import EvaluateTask
from thaw_core.stages.tables import RankingsTable
from thaw_jobs import exchange
from thaw_jobs.curves import calibration_samples, curves, operating_point, select
from thaw_jobs.rankings import CatalogReader, add_by_run, copy_lists, score_lists
from thaw_jobs.session import partitions


def run(spark: SparkSession, task: EvaluateTask) -> None:
    inputs, outputs, params = task.inputs, task.outputs, task.params
    catalog = CatalogReader(inputs.catalog)
    shortlists = exchange.scan(spark, inputs.shortlists, SHORTLISTS.names, partitions(spark))
    samples = calibration_samples(shortlists, inputs.shortlists)
    curve_rows = curves(shortlists, samples, catalog)
    basis = inputs.validation_curves.read() if inputs.validation_curves else curve_rows
    points = [operating_point(run, samples[run], basis, params.exposure) for run in samples]
    boosts = {point.run: point.boost for point in points}
    files, hits_among_cold = write_lists(shortlists, boosts, catalog, outputs.rankings)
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
    shortlists: RDD[exchange.Named],
    boosts: dict[str, Boost],
    catalog: CatalogReader,
    rankings: RankingsTable,
) -> tuple[list[str], dict[str, NDArray]]:
    """Write the final lists. Return the files, and each run's hits in its cold shortlists."""

    def write(piece: exchange.Named) -> tuple[list[str], dict[str, NDArray]]:
        run, rows = piece
        (warm, cold), targets = tops_of(rows), Ragged.from_arrow(rows["targets"])
        lists, is_cold = ExposureReranker(warm, cold).lists(boosts[run])
        columns = {
            "run": pa.repeat(run, len(rows)),
            **{name: rows[name] for name in ("user_id", "timestamp")},
            "items": id_lists(catalog.ids, lists, lists != NO_ITEM),
            "cold_items": id_lists(catalog.ids, lists, is_cold),
            "is_fallback": rows["is_fallback"],
        }
        hits = hits_at(ranks_in(cold.items, targets), CUTOFFS).sum(axis=0)
        return parts.write_files(rankings, [pa.table(columns)]), {run: hits}

    written = select(shortlists, is_probe=False).map(write).collect()
    files = [name for names, _ in written for name in names]
    return files, reduce(add_by_run, (hits for _, hits in written), {})
