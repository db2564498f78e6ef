"""Ingest: turns the log and the catalog into clean tables, and keeps each dropped row.

A refresh adds the files to the previous release's tables. Without a catalog file, the items come
from the log or from the previous release.
"""

from dataclasses import dataclass, replace
from typing import Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core.errors import InputError
from thaw_core.io import profile_rows
from thaw_core.io.readers import validation
from thaw_core.io.readers.ids import FLOAT_ID
from thaw_core.io.readers.inferred import InferredRules
from thaw_core.io.readers.rows import DUPLICATE, GUEST, ReadRules, ReadStats
from thaw_core.io.readers.times import TimeRules, is_counter
from thaw_core.io.sources import Source
from thaw_core.settings import Events
from thaw_core.stages.specs.preparing import IngestTask
from thaw_core.stages.tables import Table
from thaw_jobs import delta
from thaw_jobs.ingest import catalog, events, matching
from thaw_jobs.ingest.events import EVENT_KEY, ROLE_COLUMNS, EventCounts
from thaw_jobs.ingest.ingestion import Ingestion, ReasonCounts, count_reasons, write_table
from thaw_jobs.ingest.loading import LoadedSource

_UNLISTED_IN_A_REFRESH = 10
"""This many events on unlisted items always pass, since they may be all that a quiet night has."""


@dataclass(frozen=True)
class PreviousTables:
    """The previous release's tables. A refresh has `interactions` and `items`; a backtest none."""

    interactions: DataFrame | None
    hidden: DataFrame | None
    guest_events: DataFrame | None
    items: DataFrame | None
    profile: dict[str, int]

    @classmethod
    def read(cls, spark: SparkSession, inputs: IngestTask.Inputs) -> Self:
        def read(table: Table | None) -> DataFrame | None:
            return delta.read(spark, table) if table else None

        return cls(
            interactions=read(inputs.interactions),
            hidden=read(inputs.hidden),
            guest_events=read(inputs.guest_events),
            items=read(inputs.items),
            profile=inputs.profile.read_counts() if inputs.profile else {},
        )


@dataclass(frozen=True)
class ParsedLog:
    """The log files of this run, before they are merged with the previous release."""

    rows: DataFrame
    """Every input row, with its roles and any `reason` for dropping it."""
    grouped: DataFrame
    """The result of `events.group_events`."""
    counts: EventCounts
    reason_counts: ReasonCounts


def run(spark: SparkSession, task: IngestTask) -> None:
    params, previous = task.params, PreviousTables.read(spark, task.inputs)
    is_refresh = previous.interactions is not None
    is_whole_catalog = bool(params.serving and params.serving.is_whole_catalog and params.items)
    ingestion = Ingestion(
        spark,
        task,
        _inherit_rules(previous, params.items is not None, is_whole_catalog),
        is_refresh=is_refresh,
        is_serving=params.serving is not None,
        previous_end=previous.profile.get(profile_rows.LAST_EVENT) if is_refresh else None,
    )
    items = ingestion.read_catalog()
    if is_refresh and previous.items is not None:
        items = catalog.apply_updates(previous.items, items, is_whole_catalog)

    log = _read_log(ingestion, params, items, previous)
    interactions, counts = _merge_interactions(log, previous)
    guests = events.guest_events(log.grouped)
    if is_refresh and previous.guest_events is not None:
        guests = guests.unionByName(previous.guest_events)
    guests = guests.distinct()
    guest_count = guests.count() if is_refresh or log.counts.guest_rows else 0
    _require_targets(params.interactions, counts, guest_count)
    ingestion.profile |= _event_profile(counts, guest_count)

    if ingestion.inferred.is_catalog_from_log:
        items = catalog.with_log_texts(items, events.counted_rows(log.rows))
    event_items = interactions.select("item_id")
    if guest_count:
        event_items = event_items.union(guests.select("item_id"))
    items = _add_unlisted_items(ingestion, items, event_items, log)
    if ingestion.is_serving:
        items = catalog.with_first_seen(items, previous.items, F.lit(counts.last_event))

    hidden = events.merge_events(events.hidden_rows(log.rows), ["is_return"], previous.hidden)
    may_have_hidden = is_refresh or any(map(log.reason_counts.get, events.HIDDEN_REASONS))
    delta.write(task.outputs.interactions, interactions)
    write_table(task.outputs.guest_events, guests, is_empty=not guest_count)
    write_table(task.outputs.hidden, hidden, is_empty=not may_have_hidden)
    ingestion.finish(items)


def _inherit_rules(
    previous: PreviousTables, has_catalog: bool, is_whole_catalog: bool
) -> InferredRules:
    """A refresh keeps all of the previous release's rules. A new fit keeps only the date orders."""
    inferred = InferredRules.from_profile(previous.profile)
    if previous.interactions is None or previous.items is None:
        return InferredRules(inferred.orders, is_catalog_from_log=not has_catalog)
    inferred.is_catalog_from_log &= not is_whole_catalog
    if inferred.keeps_float_ids is None:
        users = previous.interactions.select(F.col("user_id").alias("id"))
        ids = users.union(previous.items.select("item_id"))
        inferred.keeps_float_ids = not ids.where(F.col("id").rlike(FLOAT_ID)).isEmpty()
    return inferred


def _read_log(
    ingestion: Ingestion, params: IngestTask.Params, items: DataFrame, previous: PreviousTables
) -> ParsedLog:
    """Read and validate the log files, and record their counts and their dropped rows."""
    source, is_refresh = params.interactions, ingestion.is_refresh
    loaded = _load_log(ingestion, params, items)
    roles = validation.resolve_roles(loaded.stats, params.events, source, is_refresh)
    validation.require_usable(
        loaded.stats,
        source,
        params.ingest,
        may_be_empty=is_refresh,
        needs_types=roles.targets is not None,
    )
    guest_ids = _find_guest_ids(ingestion.inferred, params, loaded, previous)
    rows = events.with_roles(loaded.rows, roles, guest_ids)
    grouped = events.group_events(events.counted_rows(rows)).cache()
    counts = events.count_events(grouped)

    # Rows are dropped for their type only if there are target types. Otherwise the reader's
    # counts are complete, which saves a pass over the rows.
    reason_counts = count_reasons(rows) if roles.targets else ReasonCounts({**loaded.stats.reasons})
    reason_counts[None] = counts.events
    reason_counts[GUEST] = counts.guest_rows
    reason_counts[DUPLICATE] = counts.user_rows - counts.events
    ingestion.record_counts("interactions", loaded.stats, reason_counts)
    ingestion.profile |= _type_profile(loaded.stats, roles)
    ingestion.record_rejected("interactions", rows, [*EVENT_KEY, "event_type"])
    ingestion.record_rejected("interactions", events.duplicate_rows(grouped), EVENT_KEY)
    return ParsedLog(rows, grouped, counts, reason_counts)


def _load_log(ingestion: Ingestion, params: IngestTask.Params, items: DataFrame) -> LoadedSource:
    """Load the log. One with no header is loaded again if its first column is the item."""
    source, inferred, end = params.interactions, ingestion.inferred, ingestion.previous_end
    rules = ReadRules(
        params.ingest,
        params.events,
        TimeRules(has_real_times=end is not None and not is_counter(end)),
        reads_texts=inferred.is_catalog_from_log,
    )
    loaded = ingestion.load(source, rules)
    if any(group.layout.is_guessed for group in source.groups):
        previous = inferred.is_item_first
        inferred.is_item_first = matching.is_item_first(loaded.rows, items, source, previous)
        if inferred.is_item_first:
            return ingestion.load(source, replace(rules, is_item_first=True))
    return loaded


def _find_guest_ids(
    inferred: InferredRules, params: IngestTask.Params, log: LoadedSource, previous: PreviousTables
) -> list[str]:
    """Return the ambiguous user ids that stand for guests, and add new decisions to `inferred`.

    A setting that names an id overrules an earlier decision.
    """
    decided, settings = inferred.guests, params.ingest
    for user in decided.keys() & {*settings.real_ids, *settings.guest_ids}:
        del decided[user]
    if undecided := log.stats.ambiguous_users - {*decided, *settings.real_ids}:
        users = log.rows.select("user_id")
        if previous.interactions is not None:
            users = users.union(previous.interactions.select("user_id"))
        decided |= events.classify_guests(users, undecided, params.interactions.path)
    return [user for user, is_guest in decided.items() if is_guest]


def _merge_interactions(log: ParsedLog, previous: PreviousTables) -> tuple[DataFrame, EventCounts]:
    """Return the users' events, with the previous release's in a refresh, and their counts."""
    interactions = events.user_events(log.grouped).drop("rows")
    if previous.interactions is None:
        return interactions, log.counts
    merged = events.merge_events(interactions, ROLE_COLUMNS, previous.interactions).cache()
    return merged, events.count_events(merged.withColumn("rows", F.lit(1)))


def _require_targets(log: Source, counts: EventCounts, guest_count: int) -> None:
    if not counts.targets:
        fix = "events.targets and events.min_rating"
        if guest_count and not counts.events:
            fix = "ingest.columns.user_id, since every row is a guest's"
        raise InputError(f"No row of {log.path} is left as a target: check {fix}.")


def _add_unlisted_items(
    ingestion: Ingestion, items: DataFrame, event_items: DataFrame, log: ParsedLog
) -> DataFrame:
    """Add the items that have events and no catalog row, and record the item counts.

    `event_items` has an `item_id` for every event, old or new. Raise InputError if too many of the
    new events are on unlisted items.
    """
    params = ingestion.task.params
    items = catalog.with_event_counts(items, event_items, "events").cache()
    ingestion.profile |= catalog.count_items(items)
    if ingestion.profile[profile_rows.UNLISTED_EVENTS]:
        allowed = _UNLISTED_IN_A_REFRESH if ingestion.is_refresh else 0
        counted = catalog.with_event_counts(items, log.grouped, "new_events")
        matching.require_same_ids(counted, params.items, params.ingest, allowed)
    return items.drop("events")


def _event_profile(counts: EventCounts, guest_count: int) -> dict[str, int]:
    return {
        profile_rows.EVENTS: counts.events,
        profile_rows.TARGETS: counts.targets,
        profile_rows.USERS: counts.users,
        profile_rows.FIRST_EVENT: counts.first_event,
        profile_rows.LAST_EVENT: counts.last_event,
        profile_rows.GUEST_EVENTS: guest_count,
    }


def _type_profile(stats: ReadStats, roles: Events) -> dict[str, int]:
    """Count the rows of the target types, and then of the most common other types."""
    targets = validation.target_types(stats, roles)
    types = sorted(stats.types, key=lambda name: (name not in targets, -stats.types[name], name))
    profile = {
        profile_rows.TYPE_PREFIX + name[:30]: stats.types[name]
        for name in types[: validation.TYPES_SHOWN]
    }
    if roles.targets:
        profile[profile_rows.TARGET_TYPES] = len(targets)
    return profile
