"""Ingest: turns the log and the catalog into clean tables, and keeps each dropped row.

A refresh adds the files to the previous release's tables. Without a catalog file, the items come
from the log or from the previous release.
"""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core.errors import InputError
from thaw_core.io import profile_rows
from thaw_core.io.readers import validation
from thaw_core.io.readers.batches import matches
from thaw_core.io.readers.ids import FLOAT_ID
from thaw_core.io.readers.inferred import InferredRules
from thaw_core.io.readers.rows import ReadRules, ReadStats
from thaw_core.io.readers.times import TimeRules, is_counter
from thaw_core.io.sources import Source
from thaw_core.settings import Events
from thaw_core.stages.specs.preparing import IngestTask
from thaw_jobs import delta
from thaw_jobs.ingest import catalog, events, matching
from thaw_jobs.ingest.appending import StoredLog
from thaw_jobs.ingest.ingestion import Ingestion
from thaw_jobs.ingest.loading import LoadedSource
from thaw_jobs.ingest.merging import EVENT_TABLES, MergeReport
from thaw_jobs.ingest.shuffling import MergedLog, merge_log

_UNLISTED_IN_A_REFRESH = 10
"""This many events on unlisted items always pass, since they may be all that a quiet night has."""


def run(spark: SparkSession, task: IngestTask) -> None:
    params, inputs, is_refresh = task.params, task.inputs, task.inputs.interactions is not None
    previous_items = inputs.items.read() if inputs.items else None
    previous_profile = inputs.profile.read_counts() if inputs.profile else {}
    is_whole_catalog = bool(params.serving and params.serving.is_whole_catalog and params.items)
    ingestion = Ingestion(
        spark,
        task,
        _inherit_rules(spark, task, previous_profile, is_whole_catalog),
        is_refresh=is_refresh,
        is_serving=params.serving is not None,
        previous_end=previous_profile.get(profile_rows.LAST_EVENT) if is_refresh else None,
    )
    items = ingestion.read_catalog()
    if is_refresh and previous_items is not None:
        items = catalog.apply_updates(previous_items, items, is_whole_catalog)

    rows, log = _read_log(ingestion, task, items)
    _require_targets(params.interactions, log.report)
    ingestion.profile |= _event_profile(log)

    if ingestion.inferred.is_catalog_from_log:
        items = catalog.with_log_values(items, events.item_modes(rows))
    items = catalog.with_event_counts(items, log.items)
    ingestion.profile |= catalog.count_items(items)
    allowed = _UNLISTED_IN_A_REFRESH if is_refresh else 0
    matching.require_same_ids(items, params.items, params.ingest, allowed)
    items = items.drop_columns(["events", "new_events"])
    if ingestion.is_serving:
        items = catalog.with_first_seen(items, previous_items, log.report.last_event)

    for name in EVENT_TABLES:
        log.commit(name, getattr(task.outputs, name))
    ingestion.finish(items, log.place("rejected", task.outputs.rejected))


def _inherit_rules(
    spark: SparkSession, task: IngestTask, profile: dict[str, int], is_whole_catalog: bool
) -> InferredRules:
    """A refresh keeps all of the previous release's rules. A new fit keeps only the date orders."""
    inferred, log, items = (
        InferredRules.from_profile(profile),
        task.inputs.interactions,
        task.inputs.items,
    )
    if log is None or items is None:
        return InferredRules(inferred.orders, is_catalog_from_log=task.params.items is None)
    inferred.is_catalog_from_log &= not is_whole_catalog
    if inferred.keeps_float_ids is None:
        users = delta.read(spark, log).where(F.col("user_id").rlike(FLOAT_ID))
        is_float = matches(items.read(["item_id"])["item_id"], FLOAT_ID)
        inferred.keeps_float_ids = bool(pc.any(is_float).as_py()) or not users.isEmpty()
    return inferred


def _read_log(
    ingestion: Ingestion, task: IngestTask, items: pa.Table
) -> tuple[DataFrame, MergedLog]:
    """Read and validate the log files, merge them with the stored log, and record their counts.

    Also return every input row, with its roles and any `reason` for dropping it.
    """
    params, is_refresh = task.params, ingestion.is_refresh
    loaded = _load_log(ingestion, params, items)
    roles = validation.resolve_roles(loaded.stats, params.events, params.interactions, is_refresh)
    validation.require_usable(
        loaded.stats,
        params.interactions,
        params.ingest,
        may_be_empty=is_refresh,
        needs_types=roles.targets is not None,
    )
    rows = loaded.open(ingestion.spark)
    rows = events.with_roles(
        rows, roles, _find_guest_ids(ingestion.inferred, task, rows, loaded.stats)
    )
    stored = {name: table for name, table in task.inputs if table and name in EVENT_TABLES}
    plan = StoredLog.plan(stored if is_refresh else {})
    log = merge_log(rows, loaded.stats, plan, task.in_scratch("merged"))
    ingestion.record_counts("interactions", loaded.stats, log.report.reasons)
    ingestion.profile |= _type_profile(loaded.stats, roles)
    return rows, log


def _load_log(ingestion: Ingestion, params: IngestTask.Params, items: pa.Table) -> LoadedSource:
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
        rows, previous = loaded.open(ingestion.spark), inferred.is_item_first
        inferred.is_item_first = matching.is_item_first(rows, items, source, previous)
        if inferred.is_item_first:
            return ingestion.load(source, replace(rules, is_item_first=True))
    return loaded


def _find_guest_ids(
    inferred: InferredRules, task: IngestTask, rows: DataFrame, stats: ReadStats
) -> list[str]:
    """Return the ambiguous user ids that stand for guests, and add new decisions to `inferred`.

    A setting that names an id overrules an earlier decision.
    """
    decided, settings = inferred.guests, task.params.ingest
    for user in decided.keys() & {*settings.real_ids, *settings.guest_ids}:
        del decided[user]
    if undecided := stats.ambiguous_users - {*decided, *settings.real_ids}:
        users = rows.select("user_id")
        if stored := task.inputs.interactions:
            users = users.union(delta.read(rows.sparkSession, stored).select("user_id"))
        decided |= events.classify_guests(users, undecided, task.params.interactions.path)
    return [user for user, is_guest in decided.items() if is_guest]


def _require_targets(log: Source, counts: MergeReport) -> None:
    if not counts.targets:
        fix = "events.targets and events.min_rating"
        if counts.guest_events and not counts.events:
            fix = "ingest.columns.user_id, since every row is a guest's"
        raise InputError(f"No row of {log.path} is left as a target: check {fix}.")


def _event_profile(log: MergedLog) -> dict[str, int]:
    return {
        profile_rows.EVENTS: log.report.events,
        profile_rows.TARGETS: log.report.targets,
        profile_rows.USERS: log.users,
        profile_rows.FIRST_EVENT: log.report.first_event,
        profile_rows.LAST_EVENT: log.report.last_event,
        profile_rows.GUEST_EVENTS: log.report.guest_events,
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
