"""Ingest: the log and the catalog as clean tables, and every dropped row with its reason.

A refresh also has the last published tables as inputs, and adds the files to them. Without a
catalog, the log or the earlier catalog stands in.
"""

from collections import Counter
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core.errors import InputError
from thaw_core.io.readers import refusals
from thaw_core.io.readers.ids import WITH_POINT
from thaw_core.io.readers.inferred import Inferred
from thaw_core.io.readers.rows import DUPLICATE, GUEST, Findings, Rules
from thaw_core.io.readers.times import TimeRules, is_counter
from thaw_core.settings import Events
from thaw_core.stages.specs.preparing import IngestTask
from thaw_jobs import delta
from thaw_jobs.ingest import catalog, events, matching
from thaw_jobs.ingest.events import EVENT, ROLES
from thaw_jobs.ingest.ingestion import KEPT, Ingestion, count_reasons, rejected_rows
from thaw_jobs.ingest.loading import Loaded

_UNLISTED_IN_A_REFRESH = 10
"""A quiet night may have nothing but a few events on items that the catalog lacks."""


def run(spark: SparkSession, task: IngestTask) -> None:
    LogIngestion(spark, task).run()


class LogIngestion(Ingestion):
    def __init__(self, spark: SparkSession, task: IngestTask) -> None:
        super().__init__(spark, task)
        self.task, self.log, serving, earlier = (
            task,
            task.params.interactions,
            task.params.serving,
            task.inputs,
        )
        self.earlier = {n: delta.read(spark, t) for n, t in earlier if t and t != earlier.profile}
        self.is_refresh, self.is_serving = bool(earlier.interactions), bool(serving)
        self.is_whole = bool(serving and serving.is_whole_catalog and self.items_source)
        before = earlier.profile.read_counts() if earlier.profile else {}
        self.inferred = self._inherited(Inferred.from_profile(before))
        self.last_event = before.get("last event") if self.is_refresh else None

    def run(self) -> None:
        items = catalog.listed(self.read_catalog())
        if self.is_refresh:
            items = catalog.updated(self.earlier["items"], items, self.is_whole)
        self.finish(self._add_log(items))

    def _inherited(self, inferred: Inferred) -> Inferred:
        """A new fit starts afresh, but for the date orders."""
        if not self.is_refresh:
            return Inferred(inferred.orders, is_catalog_from_log=self.items_source is None)
        inferred.is_catalog_from_log &= not self.is_whole
        if inferred.keeps_points is None:
            users = self.earlier["interactions"].select(F.col("user_id").alias("id"))
            ids = users.union(self.earlier["items"].select("item_id"))
            inferred.keeps_points = not ids.where(F.col("id").rlike(WITH_POINT)).isEmpty()
        return inferred

    def _add_log(self, items: DataFrame) -> DataFrame:
        """Write the log's tables, and give the catalog with the log's items."""
        loaded, roles = self._read_log(items)
        rows = events.with_roles(loaded.rows, roles, self._find_guests(loaded))
        given = events.grouped(events.sales(rows)).cache()
        counts = events.count(given)
        reasons = self._account_for_log(loaded.findings, rows, roles, counts)
        self.rejected.append(rejected_rows("interactions", rows, [*EVENT, "event_type"]))
        self.rejected.append(rejected_rows("interactions", events.duplicates(given), EVENT))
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
        self._write(self.task.outputs.interactions, kept)
        self._write(self.task.outputs.guest_events, guests, not counts["guest events"])
        self._write(
            self.task.outputs.hidden,
            hidden,
            not (self.is_refresh or any(map(reasons.get, events.HIDING))),
        )
        return items

    def _read_log(self, items: DataFrame) -> tuple[Loaded, Events]:
        log, inferred = self.log, self.inferred
        has_real_times = self.last_event is not None and not is_counter(self.last_event)
        rules = Rules(
            self.settings,
            self.task.params.events,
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
            decided |= events.find_guests(users, doubtful, self.log.path)
        return [user for user, is_guest in decided.items() if is_guest]

    def _account_for_log(
        self, found: Findings, rows: DataFrame, roles: Events, counts: dict[str, int]
    ) -> Counter[str]:
        # Only a log with targets has rows that are dropped for their type.
        reasons = count_reasons(rows) if roles.targets else found.reasons.copy()
        reasons[KEPT], reasons[GUEST] = counts["events"], counts["guest rows"]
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

    def _require_targets(self, counts: dict[str, int]) -> None:
        if not counts["targets"]:
            fix = "events.targets and events.min_rating"
            if counts["guest events"] and not counts["events"]:
                fix = "ingest.columns.user_id, since every row is a guest's"
            path = self.log.path
            raise InputError(f"No row of {path} is left as a target: check {fix}.")

    def _whole_catalog(self, items: DataFrame, sold: DataFrame, given: DataFrame) -> DataFrame:
        """`sold` has a row for each known event, and `given` for each of these files'."""
        items = catalog.with_sales(items, sold, "events").cache()
        self.counts |= catalog.count(items)
        if self.counts["events on unlisted items"]:
            allowed = _UNLISTED_IN_A_REFRESH if self.is_refresh else 0
            logged, source = catalog.with_sales(items, given, "given"), self.items_source
            matching.require_same_ids(logged, source, self.settings, allowed)
        if self.is_serving:
            last = F.lit(self.counts["last event"])
            items = catalog.with_first_seen(items, self.earlier.get("items"), last)
        return items.drop("events")
