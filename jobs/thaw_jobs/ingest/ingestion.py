"""What ingest of a log and of a catalog share: loading a source, and accounting for its rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pyspark.sql import SparkSession

from thaw_core.data import schemas
from thaw_core.errors import StageError
from thaw_core.io import profile_rows
from thaw_core.io.readers import validation
from thaw_core.io.readers.columns import Kind
from thaw_core.io.readers.inferred import InferredRules
from thaw_core.io.readers.rows import ReadRules, ReadStats
from thaw_core.io.readers.times import is_counter
from thaw_core.io.sources import Source
from thaw_core.stages import parts
from thaw_core.stages.specs.preparing import IngestCatalogTask, IngestTask
from thaw_jobs.ingest import catalog, rejecting
from thaw_jobs.ingest.loading import LoadedSource, load_source


@dataclass
class Ingestion:
    """One run of ingest. It collects the profile and the rejected rows, which `finish` writes."""

    spark: SparkSession
    task: IngestTask | IngestCatalogTask
    inferred: InferredRules = field(default_factory=InferredRules)
    is_refresh: bool = False
    """Whether the files add to the previous release's tables."""
    is_serving: bool = False
    previous_end: int | None = None
    """In a refresh, the time of the previous release's last event, in microseconds."""
    profile: dict[str, int] = field(default_factory=dict, init=False)
    _rejected: pa.Table = field(default_factory=schemas.REJECTED.empty_table, init=False)

    def load(self, source: Source, rules: ReadRules) -> LoadedSource:
        """Load a source with the inferred rules added to `rules`, and remember its date order."""
        rules = replace(
            rules,
            times=replace(rules.times, order=self.inferred.orders.get(source.kind)),
            times_are_counter=is_counter(self.previous_end),
            keeps_float_ids=bool(self.inferred.keeps_float_ids),
        )
        loaded = load_source(self.spark, source, rules, self.task.in_scratch(source.kind))
        if order := rules.settings.date_order or loaded.rules.times.order:
            self.inferred.orders[source.kind] = order
        return loaded

    def read_catalog(self) -> pa.Table:
        """Read the catalog file as one row for each item. With no file, there are no rows."""
        source, settings = self.task.params.items, self.task.params.ingest
        if source is None:
            return catalog.as_items(schemas.ITEMS.empty_table())
        loaded = self.load(source, ReadRules(settings))
        ignored = () if self.is_serving else ("available",)  # a backtest does not read it
        validation.require_usable(
            loaded.stats, source, settings, may_be_empty=self.is_refresh, ignored=ignored
        )
        rows = rejecting.mark_duplicates(loaded.read(), catalog.ITEM_COLUMNS, catalog.completeness)
        self.record_counts("items", loaded.stats, rejecting.count_reasons(rows))
        self._rejected = rejecting.rejected_rows("items", rows, catalog.ITEM_COLUMNS)
        return catalog.as_items(rows.filter(rows["reason"].is_null()))

    def record_counts(self, kind: Kind, stats: ReadStats, reason_counts: Counter[str]) -> None:
        """Add a source's row counts to the profile. Raise StageError if any row is unaccounted."""
        if reason_counts.total() != stats.rows:
            raise StageError(
                f"Of {stats.rows:,} {kind} rows, {reason_counts.total():,} are accounted for."
            )
        self.profile[profile_rows.INPUT_ROWS.format(kind=kind)] = stats.rows
        dropped = {reason: n for reason, n in reason_counts.items() if reason and n}
        for reason in sorted(dropped, key=lambda reason: (-dropped[reason], reason)):
            self.profile[profile_rows.DROPPED.format(kind=kind, reason=reason)] = dropped[reason]
        for column, count in stats.unreadable.items():
            self.profile[profile_rows.UNREADABLE.format(kind=kind, column=column)] = count

    def finish(self, items: pa.Table, rejected_files: Sequence[str] = ()) -> None:
        """Write the items, the rejected rows and the profile.

        `rejected_files` hold the log's dropped rows, and are in that table's folder already.
        """
        outputs = self.task.outputs
        outputs.items.write(items)
        files = parts.write_files(outputs.rejected, self._rejected.to_batches())
        parts.commit(outputs.rejected, [*files, *rejected_files], schemas.REJECTED.names)
        outputs.profile.write_counts(self.profile | self.inferred.to_profile())
