"""The curve of cold against warm recall for each run, and the point on it that a run uses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import CURVES
from thaw_core.evaluation.metrics import ranks_in
from thaw_core.ranking.exposure import (
    LEVELS,
    Boost,
    ExposurePoint,
    ExposureReranker,
    boost_for,
    choose_level,
    holds_back,
    warm_budget,
)
from thaw_core.ranking.shortlists import tops_of
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings import Exposure
from thaw_core.settings.runs import RUNS

_SUMS = ("cold_hits", "cold_queries", "warm_hits", "warm_queries", "cold_slots", "slots")


class CalibrationSample:
    """A run's shortlists for some training histories, which turn a level into an offset."""

    def __init__(self, shortlists: DataFrame) -> None:
        self.tops = tops_of(shortlists.where("is_probe").toArrow())

    def boost(self, level: float) -> Boost:
        return boost_for(level, *self.tops)


def by_run(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str, pa.RecordBatch]]:
    for batch in batches:
        for run in batch["run"].unique().to_pylist():
            yield run, batch.filter(pc.equal(batch["run"], run))


def curves(
    shortlists: DataFrame, samples: dict[str, CalibrationSample], is_cold: NDArray
) -> pa.Table:
    """Recall@50 and the share of cold slots, for each run at each level."""
    boosts = {run: [found.boost(level) for level in LEVELS] for run, found in samples.items()}

    def partial_sums(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for run, batch in by_run(batches):
            reranker, targets = (
                ExposureReranker(*tops_of(batch)),
                Ragged.from_arrow(batch["targets"]),
            )
            cold, rows = is_cold[targets.values], []
            earned_slots = np.count_nonzero(reranker.lists(Boost())[1])
            for level, boost in zip(LEVELS, boosts[run], strict=True):
                lists, cold_slots = reranker.lists(boost)
                hit = ranks_in(lists, targets) > 0
                marks = (hit & cold, cold, hit & ~cold, ~cold, cold_slots, lists != NO_ITEM)
                sums = dict(zip(_SUMS, map(np.count_nonzero, marks), strict=True))
                rows.append({"run": run, "level": level} | sums | {"earned_slots": earned_slots})
            yield pa.RecordBatch.from_pylist(rows)

    schema = "run string, level double, " + ", ".join(
        f"{name} long" for name in (*_SUMS, "earned_slots")
    )
    points = (
        shortlists.mapInArrow(partial_sums, schema)
        .groupBy("run", "level")
        .agg(
            F.try_divide(F.sum("cold_slots"), F.sum("slots")).alias("cold_share"),
            F.try_divide(F.sum("cold_hits"), F.sum("cold_queries")).alias("cold_recall"),
            F.try_divide(F.sum("warm_hits"), F.sum("warm_queries")).alias("warm_recall"),
            F.try_divide(F.sum("earned_slots"), F.sum("slots")).alias("earned_share"),
        )
    )
    return pa.Table.from_pylist([point.asDict() for point in sorted(points.collect())], CURVES)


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
