"""Ingest: the log and the catalog as clean tables, and every dropped row with its reason.

A refresh also has the last published tables as inputs, and adds the files to them. `similar` has
no log. Without a catalog, the log or the earlier catalog stands in.
"""

from dataclasses import dataclass, replace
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
from thaw_core.io.times import SMALL, TimeRules
from thaw_core.settings import Events, Ingest
from thaw_core.sources import Source
from thaw_core.tasks import Task
from thaw_jobs import delta
from thaw_jobs.ingest import catalog, events, matching
from thaw_jobs.ingest.events import EVENT, ROLES
from thaw_jobs.ingest.loading import Loaded, load

_UNLISTED_IN_A_REFRESH = 10
"""A quiet night may have nothing but a few events on items that the catalog lacks."""


@dataclass(frozen=True)
class Checked:
    """A source's rows, each with its final `reason`, and their counts for the profile."""

    kind: Kind
    rows: DataFrame
    reasons: dict[str | None, int]
    counts: dict[str, int]


def run(spark: SparkSession, task: Task) -> None:
    Ingestion(spark, task).run()


class Ingestion:
    def __init__(self, spark: SparkSession, task: Task) -> None:
        self.spark, self.task, self.settings = spark, task, Ingest(**task.params["ingest"])
        self.sources = {k: Source(**task.params[k]) for k in SCHEMAS if k in task.params}
        self.earlier = {n: delta.read(spark, task, n) for n in task.inputs if n != "profile"}
        self.is_refresh = "interactions" in task.inputs
        self.is_serving = task.params.get("is_serving", False)
        profile = task.inputs.get("profile")
        self.before = tables.read_counts(profile) if profile else {}
        self.inferred = self._inherited()

    def run(self) -> None:
        checked = [self._read_catalog()] if "items" in self.sources else []
        items = catalog.listed(checked[0].rows if checked else self._no_rows("items"))
        counts: dict[str, int] = {}
        if "interactions" in self.sources:
            if self.is_refresh:
                is_whole = self.task.params["is_whole_catalog"] and bool(checked)
                items = catalog.updated(self.earlier["items"], items, is_whole)
            log, sales = self._read_log(items)
            checked.insert(0, log)
            items, counts = self._add_log(log, sales, items)
        self._write("items", items)
        is_clean = all(each.reasons.keys() <= {None} for each in checked)
        self._write("rejected", reduce(DataFrame.union, map(_rejected, checked)), is_clean)
        of_files = {name: n for each in checked for name, n in each.counts.items()}
        tables.write_counts(self.task, "profile", of_files | counts | self.inferred.to_profile())

    def _add_log(
        self, log: Checked, sales: DataFrame, items: DataFrame
    ) -> tuple[DataFrame, dict[str, int]]:
        """Write the log's tables. Give the whole catalog, and the counts of both."""
        outputs = self._log_tables(log, sales)
        counts = self._count_events(outputs, self.is_refresh or GUEST in log.reasons)
        items = self._whole_catalog(items, sales, outputs)
        allowed = _UNLISTED_IN_A_REFRESH if self.is_refresh else 0
        counts |= catalog.count(items)
        if counts["events on unlisted items"]:
            matching.require_same_ids(items, self.sources.get("items"), self.settings, allowed)
        may_hide = self.is_refresh or not log.reasons.keys().isdisjoint(events.HIDING)
        self._write("interactions", outputs["interactions"])
        self._write("guest_events", outputs["guest_events"], not counts["guest events"])
        self._write("hidden", outputs["hidden"], not may_hide)
        if self.is_serving:
            last = F.lit(counts["last event"])
            items = catalog.with_first_seen(items, self.earlier.get("items"), last)
        return items.drop("events", "given"), counts

    def _inherited(self) -> Inferred:
        """A new fit starts afresh, but for the date orders."""
        inferred, has_catalog = Inferred.from_profile(self.before), "items" in self.sources
        if not self.is_refresh:
            return Inferred(orders=inferred.orders, is_catalog_from_log=not has_catalog)
        if has_catalog and self.task.params["is_whole_catalog"]:
            inferred.is_catalog_from_log = False
        if inferred.keeps_points is None:
            ids = (
                self.earlier["interactions"]
                .select("user_id")
                .union(self.earlier["items"].select("item_id"))
            )
            inferred.keeps_points = not ids.where(F.col("user_id").rlike(WITH_POINT)).isEmpty()
        return inferred

    def _load(self, source: Source, rules: Rules) -> Loaded:
        times = replace(rules.times, order=self.inferred.orders.get(source.kind))
        rules = replace(rules, times=times, keeps_points=bool(self.inferred.keeps_points))
        loaded = load(self.spark, source, rules, self.task.in_scratch(source.kind))
        if order := self.settings.date_order or loaded.rules.times.order:
            self.inferred.orders[source.kind] = order
        return loaded

    def _read_catalog(self) -> Checked:
        source = self.sources["items"]
        loaded = self._load(source, Rules(self.settings, times_count=self._times_count))
        ignored = () if self.is_serving else ("available",)  # a backtest does not read it
        refusals.require_usable(
            loaded.findings, source, self.settings, self.is_refresh, False, ignored
        )
        return _checked("items", catalog.deduplicated(loaded.rows).cache(), loaded.findings)

    @property
    def _times_count(self) -> bool:
        """Whether the stored times are a counter, and not real ones."""
        return self.is_refresh and self.before.get("last event", 2**62) < SMALL * 10**6

    def _read_log(self, items: DataFrame) -> tuple[Checked, DataFrame]:
        """Give all rows, and those that are sales: of users, with duplicates, and of guests."""
        log, inferred = self.sources["interactions"], self.inferred
        rules = Rules(
            self.settings,
            Events(**self.task.params["events"]),
            TimeRules(
                has_real_times=self.is_refresh and bool(self.before) and not self._times_count
            ),
            self._times_count,
            reads_texts=inferred.is_catalog_from_log,
        )
        loaded = self._load(log, rules)
        if any(group.layout.is_guessed for group in log.groups):
            inferred.is_item_first = matching.is_item_first(
                loaded.rows, items, log, inferred.is_item_first
            )
            if inferred.is_item_first:
                loaded = self._load(log, replace(rules, is_item_first=True))
        found = loaded.findings
        roles = refusals.settled_roles(found, rules.events, log, self.is_refresh)
        refusals.require_usable(
            found, log, self.settings, self.is_refresh, roles.targets is not None
        )
        rows = events.with_roles(loaded.rows, roles, self._guests(loaded))
        sales = events.deduplicated(rows).cache()
        others = rows.where(F.col("reason") != GUEST)
        checked = _checked("interactions", sales.drop("number").unionByName(others), found)
        checked.counts.update(_types(found, roles))
        return checked, sales

    def _guests(self, loaded: Loaded) -> list[str]:
        decided = self.inferred.guests
        for user in decided.keys() & {*self.settings.real_ids, *self.settings.guest_ids}:
            del decided[user]
        if doubtful := loaded.findings.maybe_guests - {*decided, *self.settings.real_ids}:
            users = loaded.rows.select("user_id")
            if self.is_refresh:
                users = users.union(self.earlier["interactions"].select("user_id"))
            decided |= events.find_guests(users, doubtful, self.sources["interactions"].path)
        return [user for user, is_guest in decided.items() if is_guest]

    def _log_tables(self, log: Checked, sales: DataFrame) -> dict[str, DataFrame]:
        kept = sales.where("reason is null").select(*EVENT, *ROLES)
        guests = sales.where(F.col("reason") == GUEST).select(*EVENT[1:], "is_target", "number")
        hidden = events.hidden_rows(log.rows)
        if self.is_refresh:
            kept = events.merged(kept, ROLES, self.earlier["interactions"]).cache()
            guests = guests.unionByName(self.earlier.get("guest_events", guests.limit(0)))
        hidden = events.merged(hidden, ["is_return"], self.earlier.get("hidden"))
        return {"interactions": kept, "guest_events": guests.distinct(), "hidden": hidden}

    def _count_events(self, log: dict[str, DataFrame], has_guests: bool) -> dict[str, int]:
        counts = events.count(log["interactions"])
        counts["guest events"] = log["guest_events"].count() if has_guests else 0
        if not counts["targets"]:
            fix = "events.targets and events.min_rating"
            if counts["guest events"] and not counts["events"]:
                fix = "ingest.columns.user_id, since every row is a guest's"
            path = self.sources["interactions"].path
            raise InputError(f"No row of {path} is left as a target: check {fix}.")
        return counts

    def _whole_catalog(
        self, items: DataFrame, sales: DataFrame, log: dict[str, DataFrame]
    ) -> DataFrame:
        given = sales.where(~F.col("reason").eqNullSafe(DUPLICATE))
        if self.inferred.is_catalog_from_log:
            items = catalog.with_log_texts(items, sales)
        sold = log["interactions"].select("item_id").union(log["guest_events"].select("item_id"))
        return catalog.with_sales(items, sold, given).cache()

    def _no_rows(self, kind: Kind) -> DataFrame:
        columns = from_arrow_schema(SCHEMAS[kind]).fields
        return self.spark.range(0).select(
            *(F.lit(None).cast(c.dataType).alias(c.name) for c in columns)
        )

    def _write(self, name: str, rows: DataFrame, is_empty: bool = False) -> None:
        """A table that is known to be empty is written without Spark, which is quicker."""
        if is_empty:
            tables.write(
                self.task, name, to_arrow_schema(rows.schema, timezone="UTC").empty_table()
            )
        else:
            delta.write(self.task, name, rows)


def _checked(kind: Kind, rows: DataFrame, found: Findings) -> Checked:
    reasons = {row.reason: row["count"] for row in rows.groupBy("reason").count().collect()}
    if (total := sum(reasons.values())) != found.rows:
        raise StageError(f"{found.rows:,} {kind} rows were read, and Spark found {total:,}.")
    counts = {f"{kind} rows": total}
    for reason, n in sorted(reasons.items(), key=lambda each: (-each[1], each[0] or "")):
        counts |= {f"{kind} dropped: {reason}": n} if reason else {}
    counts |= {f"{kind} with an unreadable {name}": n for name, n in found.unreadable.items()}
    return Checked(kind, rows, reasons, counts)


def _types(found: Findings, roles: Events) -> dict[str, int]:
    targets = refusals.target_types(found, roles)
    order = sorted(found.types, key=lambda name: (name not in targets, -found.types[name], name))
    counts = {
        f"rows of type {name[:30]}": found.types[name] for name in order[: refusals.TYPES_SHOWN]
    }
    return counts | ({"target types": len(targets)} if roles.targets else {})


def _rejected(checked: Checked) -> DataFrame:
    """A row that is dropped for the sake of others is shown by its values."""
    shown = catalog.ITEM if checked.kind == "items" else [*EVENT, "event_type"]
    row = F.coalesce("row", F.to_json(F.struct(*shown))).alias("row")
    dropped = checked.rows.where("reason is not null")
    return dropped.select(F.lit(checked.kind).alias("file"), "reason", row, "place")
