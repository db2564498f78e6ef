"""Continuity: how a command's log follows on from that of the published lists.

It finds the log's real end, a gap since the last refresh, and the events that a refit would lose.
"""

from datetime import UTC, datetime

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from thaw_core.data.times import DAY, as_datetime, as_micros
from thaw_core.errors import InputError
from thaw_core.io import count_rows, event_files
from thaw_core.stages.specs.preparing import ContinuityTask
from thaw_core.stages.tables import InteractionsTable
from thaw_jobs import delta
from thaw_jobs.timeline import Span

GAP_SPACINGS = 10
"""A gap is longer than a day, and than this many times the mean time between events."""


def run(spark: SparkSession, task: ContinuityTask) -> None:
    now = task.params.now or datetime.now(UTC)
    log, earlier = task.inputs.interactions, task.inputs.earlier
    span = span_of(spark, log, now)
    counts = {count_rows.LAST_EVENT: span.last, count_rows.FUTURE_EVENTS: span.future}
    if earlier and task.params.log == "changes":
        counts |= gap(spark, log, span, span_of(spark, earlier, now))
    elif earlier:
        new, old = delta.read(spark, log), delta.read(spark, earlier)
        counts |= losses(new, span, old, now, task.params.log == "whole")
    task.outputs.continuity.write_counts(counts)


def span_of(spark: SparkSession, log: InteractionsTable, now: datetime) -> Span:
    """When a log's events are. Its files' footers tell, unless an event may lie in the future."""
    groups = [group for file in event_files.list_files(log) for group in file.row_groups]
    rows, firsts, lasts = zip(*groups, strict=True)
    if max(lasts) > as_micros(now):
        return Span.of(delta.read(spark, log), now)
    return Span(sum(rows), min(firsts), max(lasts), max(lasts), future=0)


def gap(spark: SparkSession, log: InteractionsTable, span: Span, earlier: Span) -> dict[str, int]:
    """The time between the earlier log's end and the next event, if that is unusually long."""
    usual = max(DAY, GAP_SPACINGS * (earlier.last - earlier.first) / earlier.count)
    if span.last - earlier.last <= usual:
        return {}
    # A condition on the column itself lets Spark skip the earlier row groups.
    later = delta.read(spark, log).where(F.col("timestamp") > as_datetime(earlier.last))
    resumed = later.agg(F.min(F.unix_micros("timestamp"))).collect()[0][0]
    return (
        {count_rows.GAP_FROM: earlier.last, count_rows.GAP_TO: resumed}
        if resumed - earlier.last > usual
        else {}
    )


def losses(
    events: DataFrame, span: Span, earlier: DataFrame, now: datetime, may_be_older: bool
) -> dict[str, int]:
    """Count the earlier events that the log lacks, and raise if that is because it is older.

    A user whom the log leaves out although they were active before its end was removed on purpose.
    """
    micros = F.unix_micros("timestamp")
    by_user = (
        earlier.join(events, ["user_id", "item_id", "timestamp"], "anti")
        .groupBy("user_id")
        .agg(
            F.count("*").alias("lost"),
            F.count_if((micros > span.last) & (F.col("timestamp") <= now)).alias("later"),
            (F.min(micros) <= span.last).alias("was_active"),
        )
        .join(events.select("user_id", F.lit(True).alias("stays")).distinct(), "user_id", "left")
    )
    is_removed = F.col("was_active") & F.col("stays").isNull()
    lost, later = by_user.agg(F.sum("lost"), F.sum(F.when(~is_removed, F.col("later")))).collect()[
        0
    ]
    if later and not may_be_older:
        raise InputError(
            f"The log ends at {as_datetime(span.last):%Y-%m-%d %H:%M:%S}, and the folder holds "
            f"{later:,} later events that a fit on it would lose: give the whole log, or set "
            "serving.log=changes to add this one to the folder's, or serving.log=whole to drop "
            "them."
        )
    return {count_rows.DROPPED_EVENTS: lost or 0}
