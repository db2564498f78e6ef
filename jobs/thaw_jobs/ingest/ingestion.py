"""What every ingest does: load a source, account for each of its rows, and read the catalog."""

from collections import Counter
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from thaw_core.errors import StageError
from thaw_core.io.readers import refusals
from thaw_core.io.readers.columns import Kind
from thaw_core.io.readers.inferred import Inferred
from thaw_core.io.readers.rows import SCHEMAS, Findings, Rules
from thaw_core.io.readers.times import is_counter
from thaw_core.io.sources import Source
from thaw_core.stages.specs.preparing import IngestCatalogTask, IngestTask
from thaw_core.stages.tables import Table
from thaw_jobs import delta
from thaw_jobs.ingest import catalog
from thaw_jobs.ingest.loading import Loaded, load

KEPT = ""


class Ingestion:
    """One run of the stage. Its methods add to the profile's `counts` and to `rejected`."""

    is_refresh = is_serving = False
    last_event: int | None = None

    def __init__(self, spark: SparkSession, task: IngestTask | IngestCatalogTask) -> None:
        self.spark, self.settings, self.items_source = spark, task.params.ingest, task.params.items
        self.in_scratch, self.outputs = task.in_scratch, task.outputs
        self.inferred = Inferred(is_catalog_from_log=self.items_source is None)
        self.counts: dict[str, int] = {}
        self.rejected: list[DataFrame] = []

    def finish(self, items: DataFrame) -> None:
        """Write the items, the rejected rows and the profile."""
        self._write(self.outputs.items, items)
        is_clean = not any(" dropped: " in name for name in self.counts)
        self._write(self.outputs.rejected, reduce(DataFrame.union, self.rejected), is_clean)
        self.outputs.profile.write_counts(self.counts | self.inferred.to_profile())

    def _load(self, source: Source, rules: Rules) -> Loaded:
        rules = replace(
            rules,
            times=replace(rules.times, order=self.inferred.orders.get(source.kind)),
            times_count=is_counter(self.last_event),
            keeps_points=bool(self.inferred.keeps_points),
        )
        loaded = load(self.spark, source, rules, self.in_scratch(source.kind))
        if order := self.settings.date_order or loaded.rules.times.order:
            self.inferred.orders[source.kind] = order
        return loaded

    def read_catalog(self) -> DataFrame:
        if (source := self.items_source) is None:
            fields = from_arrow_schema(SCHEMAS["items"]).fields
            nulls = (F.lit(None).cast(field.dataType).alias(field.name) for field in fields)
            return self.spark.range(0).select(*nulls)
        loaded = self._load(source, Rules(self.settings))
        ignored = () if self.is_serving else ("available",)  # a backtest does not read it
        found = loaded.findings
        refusals.require_usable(found, source, self.settings, self.is_refresh, ignored=ignored)
        rows = catalog.deduplicated(loaded.rows).cache()
        self._account("items", found, count_reasons(rows))
        self.rejected.append(rejected_rows("items", rows, catalog.ITEM))
        return rows

    def _account(self, kind: Kind, found: Findings, reasons: Counter[str]) -> None:
        """Count a source's rows by fate, and check that each has one."""
        if reasons.total() != found.rows:
            raise StageError(
                f"Of {found.rows:,} {kind} rows, {reasons.total():,} are accounted for."
            )
        self.counts[f"{kind} rows"] = found.rows
        for reason, n in sorted(reasons.items(), key=lambda each: (-each[1], each[0])):
            self.counts |= {f"{kind} dropped: {reason}": n} if n and reason != KEPT else {}
        self.counts |= {f"{kind} with an unreadable {c}": n for c, n in found.unreadable.items()}

    def _write(self, table: Table, rows: DataFrame, is_empty: bool = False) -> None:
        """A table that is known to be empty is written without Spark, which is quicker."""
        if is_empty:
            empty = to_arrow_schema(rows.schema.toNullable(), timezone="UTC").empty_table()
            table.write(empty)
        else:
            delta.write(table, rows)


def count_reasons(rows: DataFrame) -> Counter[str]:
    return Counter({reason or KEPT: n for reason, n in rows.groupBy("reason").count().collect()})


def rejected_rows(kind: Kind, rows: DataFrame, shown: list[str]) -> DataFrame:
    """A row that was read without fault has no text or place, and is shown by its values."""
    text, place = (
        F.col(name) if name in rows.columns else F.lit(None).cast("string")
        for name in ("row", "place")
    )
    row = F.coalesce(text, F.to_json(F.struct(*shown)))
    columns = F.lit(kind).alias("file"), F.col("reason"), row.alias("row"), place.alias("place")
    return rows.where("reason is not null").select(*columns)
