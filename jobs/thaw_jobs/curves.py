"""The curve of cold against warm recall for each run, and the point on it that a run uses."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark import RDD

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
from thaw_jobs import exchange
from thaw_jobs.rankings import CatalogReader, add_by_run


def select(shortlists: RDD[exchange.Named], is_probe: bool) -> RDD[exchange.Named]:
    """Of pieces of each run's shortlists, the rows of the calibration sample or of the queries."""
    selected = shortlists.mapValues(lambda rows: rows.filter(pc.equal(rows["is_probe"], is_probe)))
    return selected.filter(lambda piece: len(piece[1]) > 0)


class CalibrationSample:
    """A run's shortlists for some training histories, which turn a level into an offset."""

    def __init__(self, pieces: list[pa.Table]) -> None:
        self.tops = tops_of(pa.concat_tables(pieces or [SHORTLISTS.empty_table()]))

    def boost(self, level: float) -> Boost:
        return boost_for(level, *self.tops)


def calibration_samples(
    shortlists: RDD[exchange.Named], runs: Iterable[str]
) -> dict[str, CalibrationSample]:
    pieces = select(shortlists, is_probe=True).collect()
    return {run: CalibrationSample([rows for of, rows in pieces if of == run]) for run in runs}


def curves(
    shortlists: RDD[exchange.Named], samples: dict[str, CalibrationSample], catalog: CatalogReader
) -> pa.Table:
    """Recall@50 and the share of cold slots, for each run at each level."""
    boosts = {run: [*map(sample.boost, LEVELS), Boost()] for run, sample in samples.items()}

    def sums_of(piece: exchange.Named) -> dict[str, NDArray]:
        run, rows = piece
        (warm, cold), targets = tops_of(rows), Ragged.from_arrow(rows["targets"])
        counts = (cold_counts(warm, cold, boost) for boost in boosts[run])
        return {run: curve_sums(warm.items, cold.items, targets, catalog.is_cold, counts)}

    sums = select(shortlists, is_probe=False).map(sums_of).fold({}, add_by_run)
    rows = [{"run": run, **row} for run in sorted(sums) for row in curve_rows(LEVELS, sums[run])]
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
