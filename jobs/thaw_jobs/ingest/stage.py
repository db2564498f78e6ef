"""Ingest: the log and the catalog as clean tables, and every dropped row with its reason.

A refresh also has the last published tables as inputs, and adds the files to them. `similar` has
no log. Without a catalog, the log or the earlier catalog stands in.
"""

from collections import Counter
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from thaw_core import tables
from thaw_core.errors import InputError, StageError
from thaw_core.io import refusals
from thaw_core.io.columns import Kind
from thaw_core.io.ids import WITH_POINT
from thaw_core.io.inferred import Inferred
from thaw_core.io.rows import DUPLICATE, GUEST, SCHEMAS, Findings, Rules
from thaw_core.io.times import TimeRules, is_counter
from thaw_core.settings import Events, Ingest
from thaw_core.sources import Source
from thaw_core.tasks import Task
from thaw_jobs import delta
from thaw_jobs.ingest import catalog, events, matching
from thaw_jobs.ingest.events import EVENT, ROLES
from thaw_jobs.ingest.loading import Loaded, load

_KEPT = ""
_UNLISTED_IN_A_REFRESH = 10
"""A quiet night may have nothing but a few events on items that the catalog lacks."""


def run(spark: SparkSession, task: Task) -> None:
    Ingestion(spark, task).run()


class Ingestion:
    """One run of the stage. Its steps add to the profile's `counts` and to the `rejected` rows."""

    def __init__(self, spark: SparkSession, task: Task) -> None:
        self.spark, self.task, self.settings = spark, task, Ingest(**task.params["ingest"])
        self.sources = {k: Source(**task.params[k]) for k in SCHEMAS if k in task.params}
        self.earlier = {n: delta.read(spark, task, n) for n in task.inputs if n != "profile"}
        self.is_refresh = "interactions" in task.inputs
        self.is_serving = task.params.get("is_serving", False)
        self.is_whole = task.params.get("is_whole_catalog", False) and "items" in self.sources
        profile = task.inputs.get("profile")
        before = tables.read_counts(profile) if profile else {}
        self.inferred = self._inherited(Inferred.from_profile(before))
        self.last_event = before.get("last event") if self.is_refresh else None
        self.counts: dict[str, int] = {}
        self.rejected: list[DataFrame] = []

    def run(self) -> None:
        items = catalog.listed(self._read_catalog())
        if self.is_refresh:
            items = catalog.updated(self.earlier["items"], items, self.is_whole)
        if "interactions" in self.sources:
            items = self._add_log(items)
        self._write("items", items)
        is_clean = not any(" dropped: " in name for name in self.counts)
        self._write("rejected", reduce(DataFrame.union, self.rejected), is_clean)
        tables.write_counts(self.task, "profile", self.counts | self.inferred.to_profile())

    def _inherited(self, inferred: Inferred) -> Inferred:
        """A new fit starts afresh, but for the date orders."""
        if not self.is_refresh:
            return Inferred(inferred.orders, is_catalog_from_log="items" not in self.sources)
        inferred.is_catalog_from_log &= not self.is_whole
        if inferred.keeps_points is None:
            users = self.earlier["interactions"].select(F.col("user_id").alias("id"))
            ids = users.union(self.earlier["items"].select("item_id"))
            inferred.keeps_points = not ids.where(F.col("id").rlike(WITH_POINT)).isEmpty()
        return inferred

    def _load(self, source: Source, rules: Rules) -> Loaded:
        rules = replace(
            rules,
            times=replace(rules.times, order=self.inferred.orders.get(source.kind)),
            times_count=is_counter(self.last_event),
            keeps_points=bool(self.inferred.keeps_points),
        )
        loaded = load(self.spark, source, rules, self.task.in_scratch(source.kind))
        if order := self.settings.date_order or loaded.rules.times.order:
            self.inferred.orders[source.kind] = order
        return loaded

    def _read_catalog(self) -> DataFrame:
        if (source := self.sources.get("items")) is None:
            fields = from_arrow_schema(SCHEMAS["items"]).fields
            nulls = (F.lit(None).cast(field.dataType).alias(field.name) for field in fields)
            return self.spark.range(0).select(*nulls)
        loaded = self._load(source, Rules(self.settings))
        ignored = () if self.is_serving else ("available",)  # a backtest does not read it
        found = loaded.findings
        refusals.require_usable(found, source, self.settings, self.is_refresh, ignored=ignored)
        rows = catalog.deduplicated(loaded.rows).cache()
        self._account("items", found, _count_reasons(rows))
        self.rejected.append(_rejected("items", rows, catalog.ITEM))
        return rows

    def _add_log(self, items: DataFrame) -> DataFrame:
        """Write the log's tables, and give the catalog with the log's items."""
        loaded, roles = self._read_log(items)
        rows = events.with_roles(loaded.rows, roles, self._find_guests(loaded))
        given = events.grouped(events.sales(rows)).cache()
        counts = events.count(given)
        reasons = self._account_for_log(loaded.findings, rows, roles, counts)
        self.rejected.append(_rejected("interactions", rows, [*EVENT, "event_type"]))
        self.rejected.append(_rejected("interactions", events.duplicates(given), EVENT))
        kept, guests = events.of_users(given).drop("rows"), events.of_guests(given)
        if self.is_refresh:
            kept = events.merged(kept, ROLES, self.earlier["interactions"]).cache()
            counts = events.count(kept.withColumn("rows", F.lit(1)))
            guests = guests.unionByName(self.earlier.get("guest_events", guests.limit(0)))
        guests = guests.distinct()
        counts["guest events"] = guests.count() if self.is_refresh or reasons[GUEST] else 0
        self._require_targets(counts)
        self.counts |= {name: n for name, n in counts.items() if not name.endswith("rows")}
        if self.inferred.is_catalog_from_log:
            items = catalog.with_log_texts(items, events.sales(rows))
        sold = kept.select("item_id")
        sold = sold.union(guests.select("item_id")) if counts["guest events"] else sold
        items = self._whole_catalog(items, sold, given)
        hidden = events.merged(events.hidden_rows(rows), ["is_return"], self.earlier.get("hidden"))
        self._write("interactions", kept)
        self._write("guest_events", guests, not counts["guest events"])
        self._write("hidden", hidden, not (self.is_refresh or any(map(reasons.get, events.HIDING))))
        return items

    def _read_log(self, items: DataFrame) -> tuple[Loaded, Events]:
        log, inferred = self.sources["interactions"], self.inferred
        has_real_times = self.last_event is not None and not is_counter(self.last_event)
        rules = Rules(
            self.settings,
            Events(**self.task.params["events"]),
            TimeRules(has_real_times=has_real_times),
            reads_texts=inferred.is_catalog_from_log,
        )
        loaded = self._load(log, rules)
        if any(group.layout.is_guessed for group in log.groups):
            earlier = inferred.is_item_first
            inferred.is_item_first = matching.is_item_first(loaded.rows, items, log, earlier)
            if inferred.is_item_first:
                loaded = self._load(log, replace(rules, is_item_first=True))
        roles = refusals.settled_roles(loaded.findings, rules.events, log, self.is_refresh)
        needs_types = roles.targets is not None
        refusals.require_usable(loaded.findings, log, self.settings, self.is_refresh, needs_types)
        return loaded, roles

    def _find_guests(self, log: Loaded) -> list[str]:
        decided, settings = self.inferred.guests, self.settings
        for user in decided.keys() & {*settings.real_ids, *settings.guest_ids}:
            del decided[user]
        if doubtful := log.findings.maybe_guests - {*decided, *settings.real_ids}:
            users = log.rows.select("user_id")
            if self.is_refresh:
                users = users.union(self.earlier["interactions"].select("user_id"))
            decided |= events.find_guests(users, doubtful, self.sources["interactions"].path)
        return [user for user, is_guest in decided.items() if is_guest]

    def _account_for_log(
        self, found: Findings, rows: DataFrame, roles: Events, counts: dict[str, int]
    ) -> Counter[str]:
        # Only a log with targets has rows that are dropped for their type.
        reasons = _count_reasons(rows) if roles.targets else found.reasons.copy()
        reasons[_KEPT], reasons[GUEST] = counts["events"], counts["guest rows"]
        reasons[DUPLICATE] = counts["rows"] - counts["events"]
        self._account("interactions", found, reasons)
        targets = refusals.target_types(found, roles)
        types = sorted(
            found.types, key=lambda name: (name not in targets, -found.types[name], name)
        )
        for name in types[: refusals.TYPES_SHOWN]:
            self.counts[f"rows of type {name[:30]}"] = found.types[name]
        self.counts |= {"target types": len(targets)} if roles.targets else {}
        return reasons

    def _account(self, kind: Kind, found: Findings, reasons: Counter[str]) -> None:
        """Count a source's rows by fate, and check that each has one."""
        if reasons.total() != found.rows:
            raise StageError(
                f"Of {found.rows:,} {kind} rows, {reasons.total():,} are accounted for."
            )
        self.counts[f"{kind} rows"] = found.rows
        for reason, n in sorted(reasons.items(), key=lambda each: (-each[1], each[0])):
            self.counts |= {f"{kind} dropped: {reason}": n} if n and reason != _KEPT else {}
        self.counts |= {f"{kind} with an unreadable {c}": n for c, n in found.unreadable.items()}

    def _require_targets(self, counts: dict[str, int]) -> None:
        if not counts["targets"]:
            fix = "events.targets and events.min_rating"
            if counts["guest events"] and not counts["events"]:
                fix = "ingest.columns.user_id, since every row is a guest's"
            path = self.sources["interactions"].path
            raise InputError(f"No row of {path} is left as a target: check {fix}.")

    def _whole_catalog(self, items: DataFrame, sold: DataFrame, given: DataFrame) -> DataFrame:
        """`sold` has a row for each known event, and `given` for each of these files'."""
        items = catalog.with_sales(items, sold, "events").cache()
        self.counts |= catalog.count(items)
        if self.counts["events on unlisted items"]:
            allowed = _UNLISTED_IN_A_REFRESH if self.is_refresh else 0
            logged, source = catalog.with_sales(items, given, "given"), self.sources.get("items")
            matching.require_same_ids(logged, source, self.settings, allowed)
        if self.is_serving:
            last = F.lit(self.counts["last event"])
            items = catalog.with_first_seen(items, self.earlier.get("items"), last)
        return items.drop("events")

    def _write(self, name: str, rows: DataFrame, is_empty: bool = False) -> None:
        """A table that is known to be empty is written without Spark, which is quicker."""
        if is_empty:
            empty = to_arrow_schema(rows.schema.toNullable(), timezone="UTC").empty_table()
            tables.write(self.task, name, empty)
        else:
            delta.write(self.task, name, rows)


def _count_reasons(rows: DataFrame) -> Counter[str]:
    return Counter({reason or _KEPT: n for reason, n in rows.groupBy("reason").count().collect()})


def _rejected(kind: Kind, rows: DataFrame, shown: list[str]) -> DataFrame:
    """A row that was read without fault has no text or place, and is shown by its values."""
    text, place = (
        F.col(name) if name in rows.columns else F.lit(None).cast("string")
        for name in ("row", "place")
    )
    row = F.coalesce(text, F.to_json(F.struct(*shown)))
    columns = F.lit(kind).alias("file"), F.col("reason"), row.alias("row"), place.alias("place")
    return rows.where("reason is not null").select(*columns)
