"""What both ingest tasks share: loading a source, accounting for its rows, and the outputs."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from thaw_core.errors import StageError
from thaw_core.io import profile_rows
from thaw_core.io.readers import validation
from thaw_core.io.readers.columns import Kind
from thaw_core.io.readers.inferred import InferredRules
from thaw_core.io.readers.rows import SCHEMAS, ReadRules, ReadStats
from thaw_core.io.readers.times import is_counter
from thaw_core.io.sources import Source
from thaw_core.stages.specs.preparing import IngestCatalogTask, IngestTask
from thaw_core.stages.tables import Table
from thaw_jobs import delta
from thaw_jobs.ingest import catalog
from thaw_jobs.ingest.loading import LoadedSource, load_source

ReasonCounts = Counter[str | None]
"""Rows by their `reason` for being dropped. As in that column, None is for rows that are kept."""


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
    _rejected: list[DataFrame] = field(default_factory=list, init=False)
    _has_dropped_rows: bool = field(default=False, init=False)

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

    def read_catalog(self) -> DataFrame:
        """Read the catalog file as one row for each item. With no file, there are no rows."""
        source, settings = self.task.params.items, self.task.params.ingest
        if source is None:
            columns = from_arrow_schema(SCHEMAS["items"]).fields
            nulls = (F.lit(None).cast(column.dataType).alias(column.name) for column in columns)
            return catalog.listed_items(self.spark.range(0).select(*nulls))
        loaded = self.load(source, ReadRules(settings))
        ignored = () if self.is_serving else ("available",)  # a backtest does not read it
        validation.require_usable(
            loaded.stats, source, settings, may_be_empty=self.is_refresh, ignored=ignored
        )
        rows = catalog.mark_duplicates(loaded.rows).cache()
        self.record_counts("items", loaded.stats, count_reasons(rows))
        self.record_rejected("items", rows, catalog.ITEM_COLUMNS)
        return catalog.listed_items(rows)

    def record_counts(self, kind: Kind, stats: ReadStats, reason_counts: ReasonCounts) -> None:
        """Add a source's row counts to the profile. Raise StageError if any row is unaccounted."""
        if reason_counts.total() != stats.rows:
            raise StageError(
                f"Of {stats.rows:,} {kind} rows, {reason_counts.total():,} are accounted for."
            )
        self.profile[profile_rows.INPUT_ROWS.format(kind=kind)] = stats.rows
        dropped = {reason: n for reason, n in reason_counts.items() if reason and n}
        for reason in sorted(dropped, key=lambda reason: (-dropped[reason], reason)):
            self.profile[profile_rows.DROPPED.format(kind=kind, reason=reason)] = dropped[reason]
        self._has_dropped_rows |= bool(dropped)
        for column, count in stats.unreadable.items():
            self.profile[profile_rows.UNREADABLE.format(kind=kind, column=column)] = count

    def record_rejected(self, kind: Kind, rows: DataFrame, shown: list[str]) -> None:
        """Add the rows that have a `reason` to the rejected table.

        A row that parsed well and was dropped later, such as a duplicate, has no raw text or
        place. It is stored as JSON of its `shown` columns.
        """
        text, place = (
            F.col(name) if name in rows.columns else F.lit(None).cast("string")
            for name in ("row", "place")
        )
        row = F.coalesce(text, F.to_json(F.struct(*shown)))
        columns = F.lit(kind).alias("file"), F.col("reason"), row.alias("row"), place.alias("place")
        self._rejected.append(rows.where("reason is not null").select(*columns))

    def finish(self, items: DataFrame) -> None:
        """Write the items, the rejected rows and the profile."""
        outputs, rejected = self.task.outputs, reduce(DataFrame.union, self._rejected)
        delta.write(outputs.items, items)
        write_table(outputs.rejected, rejected, is_empty=not self._has_dropped_rows)
        outputs.profile.write_counts(self.profile | self.inferred.to_profile())


def count_reasons(rows: DataFrame) -> ReasonCounts:
    return Counter(
        {row["reason"]: row["count"] for row in rows.groupBy("reason").count().collect()}
    )


def write_table(table: Table, rows: DataFrame, is_empty: bool) -> None:
    """Replace a table. If `rows` is known to be empty, skip Spark, which is quicker."""
    if is_empty:
        table.write(to_arrow_schema(rows.schema.toNullable(), timezone="UTC").empty_table())
    else:
        delta.write(table, rows)
