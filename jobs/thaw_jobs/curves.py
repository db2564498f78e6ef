"""The curve of cold against warm recall for each run, and the point on it that a run uses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import CURVES, SHORTLISTS
from thaw_core.evaluation.curves import curve_rows, curve_sums
from thaw_core.ranking.exposure import (
    LEVELS,
    Boost,
    ExposurePoint,
    boost_for,
    choose_level,
    cold_counts,
    holds_back,
    warm_budget,
)
from thaw_core.ranking.shortlists import tops_of
from thaw_core.settings import Exposure
from thaw_core.settings.runs import RUNS
from thaw_jobs.mapping import FILES_PER_TASK, TableFile, map_jobs
from thaw_jobs.rankings import CatalogReader


@dataclass(frozen=True)
class ShortlistsFile:
    """One file of a run's shortlists."""

    run: str
    file: TableFile

    def rows(self, is_probe: bool) -> Iterator[pa.RecordBatch]:
        """Those of the calibration sample, or those of the queries."""
        for batch in self.file.batches(SHORTLISTS.names):
            if len(rows := batch.filter(pc.equal(batch["is_probe"], is_probe))):
                yield rows.cast(SHORTLISTS)


class CalibrationSample:
    """A run's shortlists for some training histories, which turn a level into an offset."""

    def __init__(self, shortlists: list[pa.RecordBatch]) -> None:
        self.tops = tops_of(pa.Table.from_batches(shortlists, SHORTLISTS))

    def boost(self, level: float) -> Boost:
        return boost_for(level, *self.tops)


def calibration_samples(
    spark: SparkSession, files: list[ShortlistsFile], runs: Iterable[str]
) -> dict[str, CalibrationSample]:
    batches: dict[str, list[pa.RecordBatch]] = {run: [] for run in runs}
    found = map_jobs(spark, lambda file: list(file.rows(is_probe=True)), files, FILES_PER_TASK)
    for file, rows in zip(files, found, strict=True):
        batches[file.run] += rows
    return {run: CalibrationSample(rows) for run, rows in batches.items()}


def curves(
    spark: SparkSession,
    files: list[ShortlistsFile],
    samples: dict[str, CalibrationSample],
    catalog: CatalogReader,
) -> pa.Table:
    """Recall@50 and the share of cold slots, for each run at each level."""
    boosts = {run: [*map(sample.boost, LEVELS), Boost()] for run, sample in samples.items()}

    def of_batch(run: str, batch: pa.RecordBatch) -> NDArray:
        (warm, cold), targets = tops_of(batch), Ragged.from_arrow(batch["targets"])
        counts = (cold_counts(warm, cold, boost) for boost in boosts[run])
        return curve_sums(warm.items, cold.items, targets, catalog.is_cold, counts)

    def of_file(file: ShortlistsFile) -> list[NDArray]:
        return [of_batch(file.run, batch) for batch in file.rows(is_probe=False)]

    sums: dict[str, list[NDArray]] = defaultdict(list)
    for file, found in zip(files, map_jobs(spark, of_file, files, FILES_PER_TASK), strict=True):
        sums[file.run] += found
    rows = [
        {"run": run, **row}
        for run in sorted(sums)
        if sums[run]
        for row in curve_rows(LEVELS, np.sum(sums[run], axis=0))
    ]
    return pa.Table.from_pylist(rows, CURVES)


@dataclass(frozen=True)
class OperatingPoint:
    run: str
    level: float | None
    boost: Boost
    chosen_by: str

    def row(self) -> dict[str, object]:
        boost: dict[str, object] = {"offset": self.boost.offset, "cap": self.boost.cap}
        return {"run": self.run, "level": self.level, "chosen_by": self.chosen_by} | boost


def operating_point(
    run: str, sample: CalibrationSample, validation_curves: pa.Table, exposure: Exposure
) -> OperatingPoint:
    if not RUNS[run].blended:
        return OperatingPoint(run, None, Boost(), "the model's own scores")
    rows = validation_curves.filter(pc.field("run") == run).to_pylist()
    curve = [
        ExposurePoint(row["level"], row["cold_share"] or 0, row["warm_recall"]) for row in rows
    ]
    level, chosen_by = choose_level(curve, exposure), "validation"
    if level is None:
        # A slot in n costs at most a hit in n, since the last slots of a list are its weakest.
        level = warm_budget(exposure) if exposure.share is None else exposure.share
        chosen_by = "the setting alone, since validation had no cold items or no warm hits"
    boost, earned = sample.boost(level), max((row["earned_share"] or 0 for row in rows), default=0)
    is_limited = exposure.share is not None or exposure.max_warm_loss is not None
    if not is_limited and holds_back(level, boost, curve, earned):
        return OperatingPoint(
            run, None, Boost(), "the model's own scores, which earn cold items more"
        )
    return OperatingPoint(run, level, boost, chosen_by)
