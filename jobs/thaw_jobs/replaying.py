"""What the stages of a replay share: their inputs, as each executor reads them for itself."""

from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from thaw_core.data.catalog import Catalog
from thaw_core.io import count_rows
from thaw_core.nightly.catalogs import CatalogFeatures
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.replay import ReplayLog
from thaw_core.stages.specs.replaying import ReplayInputs
from thaw_core.stages.tables import CatalogTable
from thaw_core.store import nightly
from thaw_core.store.catalog import read_catalog
from thaw_core.store.nightly import ModelTables
from thaw_jobs.mapping import task_count

FEWEST_REQUESTS, MOST_REQUESTS = 500, 250_000
"""For one task. Each adds up all the statistics, and holds its requests in memory."""


@dataclass(frozen=True)
class ReplayReader:
    """Reads the requests of some users."""

    inputs: ReplayInputs
    users: pc.Expression
    _statistics: dict[bool, pa.Table] = field(default_factory=dict)

    @cached_property
    def clock(self) -> dict[str, int]:
        return self.inputs.clock.read_counts()

    @cached_property
    def catalog(self) -> Catalog:
        catalog = read_catalog(self.inputs.catalog)
        return nightly.first_seen_at(catalog, self.clock[count_rows.LAST_EVENT])

    @cached_property
    def requests(self) -> pa.Table:
        return nightly.read_requests(self.inputs.requests, self.users)

    def model(self, run: str) -> ModelTables:
        inputs = self.inputs
        parts = inputs.query_vectors, inputs.item_vectors, inputs.calibration
        return ModelTables(*(tables.get(run) for tables in parts))

    def features(self, run: str) -> CatalogFeatures:
        return self.model(run).features(self.catalog)

    def replay(self, ranker: RankerParameters, is_frozen: bool = False) -> ReplayLog:
        """If it `is_frozen`, the fit at the cut is its only refresh."""
        with_neighbours = any(signal.reads_neighbours for signal in ranker.signals)
        if with_neighbours not in self._statistics:
            rows = nightly.read_statistics(self.inputs.statistics, with_neighbours)
            self._statistics[with_neighbours] = rows
        rows = self._statistics[with_neighbours]
        if is_frozen:
            rows = rows.filter(
                pc.equal(rows["refresh"].cast(pa.int64()), self.clock[count_rows.CUT])
            )
        return ReplayLog(self.requests, rows, ranker.allow_repeats)


def request_ranges(spark: SparkSession, requests: int) -> list[tuple[float, float]]:
    """Ranges of users' hashes, each for one task. Each core gets some."""
    count = task_count(spark, requests, MOST_REQUESTS, FEWEST_REQUESTS)
    return [(n / count, (n + 1) / count) for n in range(count)]


def has_launch_dates(catalog: CatalogTable) -> bool:
    return bool(catalog.dataset().count_rows(pc.field("launched_at").is_valid()))
