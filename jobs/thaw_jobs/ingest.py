"""Ingest: the log and the catalog as clean tables, and every dropped row with its reason.

A refresh also has the tables of the last published lists as inputs, and adds the files to them.
`similar` has no log.
"""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.settings import PURCHASES, Events, Ingest
from thaw_core.sources import Source
from thaw_core.tasks import Task
from thaw_jobs import delta
from thaw_jobs.checking import EVENT, ITEM, LOW_RATING, UNUSED, checked_events, checked_items, tally
from thaw_jobs.matching import require_same_ids, right_way_round
from thaw_jobs.reading import blaming, read_source

_TYPES_SHOWN = 12
_STRAYS_IN_A_REFRESH = 10
"""A quiet night may have nothing but a few events on items that the catalog lacks."""


def run(spark: SparkSession, task: Task) -> None:
    settings, catalog = Ingest(**task.params["ingest"]), Source(**task.params["items"])
    earlier = {name: delta.read(spark, task, name) for name in task.inputs}
    is_refresh, is_serving = "interactions" in earlier, task.params.get("is_serving", False)

    def read(source: Source) -> DataFrame:
        scratch = task.in_scratch(source.kind)
        return read_source(spark, source, settings.columns, scratch).cache()

    with blaming(catalog):
        item_rows = checked_items(read(catalog), catalog, settings, is_serving).cache()
        of_items = tally(item_rows, catalog, settings, is_refresh)
    listed = item_rows.where("reason is null").select(*ITEM, F.lit(True).alias("is_listed"))
    if "interactions" not in task.params:
        delta.write(task, "items", listed)
        delta.write(task, "rejected", rejected(item_rows, catalog))
        tables.write_counts(task, "profile", of_items)
        return
    log, roles = Source(**task.params["interactions"]), Events(**task.params["events"])
    if is_refresh:
        listed = updated(earlier["items"], listed, task.params["is_whole_catalog"])
    with blaming(log):
        raw = right_way_round(read(log), listed, log)
        roles, types = settled_roles(raw, roles, log, is_refresh)
        event_rows = checked_events(raw, log, settings, roles).cache()
        counts = tally(event_rows, log, settings, is_refresh) | of_items | types
    events = event_rows.where("reason is null").select(*EVENT, "is_target", "is_seen")
    hidden = event_rows.where(F.col("reason").isin(LOW_RATING, UNUSED) & F.col("is_seen"))
    hidden = hidden.select(EVENT)
    require_same_ids(events, listed, catalog, settings, _STRAYS_IN_A_REFRESH if is_refresh else 0)
    if is_refresh:
        alike = events.unionByName(earlier["interactions"]).groupBy(EVENT)
        events = alike.agg(*(F.max(name).alias(name) for name in ("is_target", "is_seen"))).cache()
        hidden = hidden.unionByName(earlier["hidden"])
    items = whole_catalog(listed, events).cache()
    counts |= profile(events, items, log)
    if is_serving:
        items = with_first_seen(items, earlier.get("items"), F.lit(counts["last event"]))
    delta.write(task, "interactions", events)
    delta.write(task, "guest_events", events.select("item_id", "timestamp", "is_target").limit(0))
    delta.write(task, "hidden", hidden.distinct())
    delta.write(task, "items", items.drop("events"))
    delta.write(task, "rejected", rejected(event_rows, log).union(rejected(item_rows, catalog)))
    tables.write_counts(task, "profile", counts)


def settled_roles(
    raw: DataFrame, roles: Events, log: Source, is_refresh: bool
) -> tuple[Events, dict[str, int]]:
    """Where a log has purchases and no setting says otherwise, they alone are the targets."""
    kind = F.lower("event_type")
    is_wanted = kind.isin(list(roles.targets or PURCHASES))
    counted = raw.where(kind.isNotNull()).groupBy(kind.alias("kind"), is_wanted.alias("is_wanted"))
    found = counted.count().orderBy(F.desc("is_wanted"), F.desc("count"), "kind").take(_TYPES_SHOWN)
    has_targets = any(row.is_wanted for row in found)
    if roles.targets and not has_targets and not is_refresh:
        raise InputError(
            f"No row of {log.path} has a type in events.targets (it has "
            f"{', '.join(repr(row.kind[:30]) for row in found) or 'none'}): mend that setting."
        )
    if has_targets and not roles.targets and not is_refresh:
        roles = roles.model_copy(update={"targets": PURCHASES})
    counts = {f"rows of type {row.kind[:30]}": row["count"] for row in found}
    return roles, counts | (
        {"target types": sum(row.is_wanted for row in found)} if roles.targets else {}
    )


def updated(earlier: DataFrame, given: DataFrame, is_whole: bool) -> DataFrame:
    """A value in a given row replaces the earlier one. A blank leaves it be.

    An item that is withdrawn keeps its text, since it is still in histories.
    """
    old, new = earlier.alias("old"), given.alias("new")
    values = (F.coalesce(f"new.{name}", f"old.{name}").alias(name) for name in ITEM[1:])
    is_listed = F.coalesce("new.is_listed", F.col("old.is_listed") & F.lit(not is_whole)).alias(
        "is_listed"
    )
    return old.join(new, "item_id", "full").select("item_id", *values, is_listed)


def whole_catalog(listed: DataFrame, events: DataFrame) -> DataFrame:
    """Every item of the items file or of the log."""
    logged = events.groupBy("item_id").agg(F.count("*").alias("events"))
    return listed.join(logged, "item_id", "full").fillna({"is_listed": False, "events": 0})


def with_first_seen(items: DataFrame, earlier: DataFrame | None, last_event: Column) -> DataFrame:
    """How far the log had got when each item first came. An undated item is new from then."""
    now = F.least(F.timestamp_micros(last_event), F.current_timestamp())
    if earlier is None:
        return items.withColumn("first_seen", now)
    known = items.join(earlier.select("item_id", "first_seen"), "item_id", "left")
    return known.withColumn("first_seen", F.coalesce("first_seen", now))


def profile(events: DataFrame, items: DataFrame, log: Source) -> dict[str, int]:
    of_events = events.agg(
        F.count("*").alias("events"),
        F.count_if("is_target").alias("targets"),
        F.count_distinct("user_id").alias("users"),
        F.unix_micros(F.min("timestamp")).alias("first event"),
        F.unix_micros(F.max("timestamp")).alias("last event"),
    ).collect()[0]
    if not of_events.targets:
        raise InputError(
            f"No row of {log.path} is left as a target: check events.targets and events.min_rating."
        )
    of_items = items.agg(
        F.count("*").alias("items"),
        F.count_if(F.col("title").isNull()).alias("items without a title"),
        F.count("launched_at").alias("items with a launch date"),
        F.count_if(~F.col("is_available")).alias("unavailable items"),
        F.sum(F.when(~F.col("is_listed"), F.col("events")).otherwise(0)).alias(
            "events on unlisted items"
        ),
    )
    return of_events.asDict() | of_items.collect()[0].asDict()


def rejected(rows: DataFrame, source: Source) -> DataFrame:
    return rows.where("reason is not null").select(
        F.lit(source.kind).alias("file"), "reason", "row"
    )
