"""Merges the log's rows with the stored events in one shuffle by user, and commits the tables."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from math import ceil
from uuid import uuid4

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.data.times import DAY
from thaw_core.io.event_files import EventFile
from thaw_core.io.readers.rows import ReadStats
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import REQUESTS_AT_ONCE
from thaw_core.stages import parts
from thaw_core.stages.tables import Table
from thaw_jobs.delta import for_hadoop
from thaw_jobs.ingest import merging
from thaw_jobs.ingest.appending import ROWS_PER_PARTITION, StoredLog
from thaw_jobs.ingest.merging import EVENT_TABLES, ROWS, TALLIES, MergeReport
from thaw_jobs.mapping import map_to_rows

_ROWS_PER_TALLY = 2**23
"""One task counts about this many stored events."""


@dataclass(frozen=True)
class MergedLog:
    """The whole log, old and new, as files that are not yet committed."""

    report: MergeReport
    users: int
    items: pa.Table
    """For each `item_id`, its `events`, and as `new_events` those in this run's files."""
    stored: StoredLog
    folder: StoredPath
    """Where the new files wait."""

    def place(self, name: str, table: Table) -> list[str]:
        """Put the files of one table in its folder, and return their names."""
        folder, kept = StoredPath(table.path), self.stored.kept.get(name, [])
        new = [file for owner, file in self.report.written if owner == name]
        # Delta takes no commit that both removes and adds one name.
        copies = [f"part-{uuid4()}.parquet" for _ in kept]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(lambda file, copy: file.path.copy(folder / copy), kept, copies))
            list(pool.map(lambda file: (self.folder / file).move(folder / file), new))
        return copies + new

    def commit(self, name: str, table: Table) -> None:
        parts.commit(table, self.place(name, table), table.SCHEMA.names)


def merge_log(
    rows: DataFrame, stats: ReadStats, stored: StoredLog, folder: StoredPath
) -> MergedLog:
    """Merge new rows, which have their roles, with the stored log. The files go into `folder`.

    If an event in a file that was to stay changes, this starts again and rewrites that file too.
    """
    folder.remove_folder()
    spark, days = rows.sparkSession, sorted(stats.days)
    merged = reduce(DataFrame.union, map(_as_rows, [rows, *_read_stored(spark, stored, days)]))
    partitions = ceil((stats.rows + stored.rows_to_merge(days)) / ROWS_PER_PARTITION) or 1
    tallies = merged.repartition(partitions, *_shuffle_key()).mapInArrow(
        partial(merging.merge_partition, folder), from_arrow_schema(TALLIES)
    )
    report, users, items = _add_up(reduce(DataFrame.union, _tally_kept(spark, stored), tallies))
    if report.changed:
        return merge_log(rows, stats, stored.rewriting(report.changed), folder)
    return MergedLog(report, users, items, stored, folder)


def _as_rows(rows: DataFrame) -> DataFrame:
    """Select the columns of `ROWS`, with nulls for those that are missing."""
    present = rows.columns
    return rows.selectExpr(
        *(
            f"`{name}`"
            if name in present
            else f"cast(null as {field.dataType.simpleString()}) `{name}`"
            for name, field in zip(ROWS.names, from_arrow_schema(ROWS), strict=True)
        )
    )


def _shuffle_key() -> list[Column]:
    """Guests' rows are spread by item and time, and broken rows by their place."""
    user, time = F.col("user_id"), F.col("timestamp")
    place = F.when(time.isNull(), F.col("place"))
    return [user, F.when(user.isNull(), F.xxhash64("item_id", time, place))]


def _read_stored(
    spark: SparkSession, stored: StoredLog, days: Sequence[int]
) -> Iterator[DataFrame]:
    """Read the files that are rewritten, and of the others the rows on one of the `days`."""

    def read(name: str, files: list[EventFile]) -> DataFrame:
        reader = spark.read.schema(from_arrow_schema(EVENT_TABLES[name]))
        return reader.parquet(*(for_hadoop(file.path.text) for file in files))

    for name, kept in stored.kept.items():
        table = F.lit(name).alias("table")
        if rewritten := stored.rewritten[name]:
            yield read(name, rewritten).fillna(False).select("*", table)
        if near := [file for file in kept if file.rows_near(days)]:
            # Spark skips row groups by the first two conditions.
            is_near = (
                f"timestamp >= timestamp_micros({days[0] * DAY}L) "
                f"and timestamp < timestamp_micros({(days[-1] + 1) * DAY}L) "
                f"and unix_date(to_date(timestamp)) in ({', '.join(map(str, days))})"
            )
            file = F.col("_metadata.file_name").alias("file")
            yield read(name, near).where(is_near).select("*", table, file)


def _tally_kept(spark: SparkSession, stored: StoredLog) -> Iterator[DataFrame]:
    """Count the files that stay. They are not shuffled, and no count is taken on trust."""
    kept = [(name, file) for name, own in stored.kept.items() if name != "hidden" for file in own]
    paths = [(name, file.path) for name, file in kept]
    if tasks := ceil(sum(file.rows for _, file in kept) / _ROWS_PER_TALLY):
        jobs = [paths[n::tasks] for n in range(tasks)]
        yield map_to_rows(spark, merging.tally_files, jobs, from_arrow_schema(TALLIES).toDDL())


def _add_up(tallies: DataFrame) -> tuple[MergeReport, int, pa.Table]:
    """Return the sum of the reports, the number of users, and the items' counts."""
    sums = [F.sum(name).alias(name) for name in ("events", "new_events")]
    totals = (
        tallies.groupBy("item_id", "report", "user_id")
        .agg(*sums)
        .groupBy("item_id", "report")
        .agg(*sums, F.count("user_id").alias("users"))
        .toArrow()
    )
    report = MergeReport()
    for text in totals["report"].drop_null().to_pylist():
        report.add(MergeReport.model_validate_json(text))
    items = totals.filter(totals["item_id"].is_valid()).select(["item_id", "events", "new_events"])
    return report, int(totals["users"].to_numpy().sum()), items
