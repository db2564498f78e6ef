"""Turns one partition of the log's rows into files of events, and counts them. It needs no engine.

A partition has all the rows of its users, and all guests' rows of one item and time.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, Field

from thaw_core.data import schemas
from thaw_core.data.schemas import BOOL, INT, LONG, STRING
from thaw_core.io.readers.rows import DUPLICATE, GUEST, LOW_RATING, RETURN, UNUSED_TYPE
from thaw_core.io.storage import StoredPath
from thaw_jobs.ingest.rejecting import KEPT, count_reasons, rejected_rows

EVENT_KEY = ["user_id", "item_id", "timestamp"]
EVENT_TABLES = {
    "interactions": schemas.INTERACTIONS,
    "hidden": schemas.HIDDEN,
    "guest_events": schemas.GUEST_EVENTS,
}
_FLAGS = {"interactions": ["is_target", "is_seen"], "hidden": ["is_return"], "guest_events": []}
"""A flag is true if any row of the event has it. A table's other columns are its key."""
_HIDDEN_REASONS = (LOW_RATING, UNUSED_TYPE, RETURN)
"""A row that is dropped for one of these reasons may still mark its item as seen."""
ROW_GROUP_ROWS = 2**17

ROWS = schemas.extend(
    schemas.INTERACTIONS,
    event_type=STRING,
    copy=INT,
    reason=STRING,
    row=STRING,
    place=STRING,
    is_return=BOOL,
    number=LONG,
    table=STRING,
    file=STRING,
)
"""New rows and stored ones. A stored row names its `table`, and its `file` if that is to stay."""
TALLIES = schemas.of(item_id=STRING, user_id=STRING, report=STRING, events=LONG, new_events=LONG)
"""A row is an item with its counts, or a user who has an event, or a `MergeReport` as JSON."""


class MergeReport(BaseModel):
    """What some partitions or stored files hold."""

    id: str = Field(default_factory=lambda: uuid4().hex)
    """It keeps equal reports apart when tallies are grouped."""
    events: int = 0
    targets: int = 0
    guest_events: int = 0
    first_event: int = 2**63 - 1
    """In microseconds since 1970. Like `last_event`, it leaves out guests."""
    last_event: int = -(2**63)
    reasons: Counter[str] = Counter()
    """The new rows, by their reason for being dropped or as `KEPT`."""
    written: list[tuple[str, str]] = []
    """Each new file's table and name."""
    changed: set[tuple[str, str]] = set()
    """Likewise, the stored files in which an event would gain a flag."""

    def add(self, other: "MergeReport") -> None:
        self.events += other.events
        self.targets += other.targets
        self.guest_events += other.guest_events
        self.first_event = min(self.first_event, other.first_event)
        self.last_event = max(self.last_event, other.last_event)
        self.reasons.update(other.reasons)
        self.written += other.written
        self.changed |= other.changed


def merge_partition(
    folder: StoredPath, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Write the events of `ROWS` that are in no file that stays, and the rejected rows.

    The files go into `folder`. Yield the `TALLIES` of what was written.
    """
    rows = pa.Table.from_batches((batch.cast(ROWS) for batch in batches), ROWS)
    new, stored = (
        rows.filter(pc.field("table").is_null()),
        rows.filter(pc.field("table").is_valid()),
    )
    roles = _FLAGS["interactions"]
    events = _group(new.filter(pc.field("reason").is_null()), EVENT_KEY, roles)
    # With the file's copy in the key, a copy of a file adds no guest events.
    guest_key = [*EVENT_KEY[1:], "is_target", "copy"]
    guests = _group(new.filter(pc.field("reason") == GUEST), guest_key, [])
    duplicates = _duplicate_rows(events)
    report = MergeReport(reasons=count_reasons(new))
    report.reasons.update({KEPT: -len(duplicates), DUPLICATE: len(duplicates)})
    tallies = [_tally_items(each, "new_events") for each in (events, guests)]

    def write(name: str, table: pa.Table) -> None:
        if len(table):
            report.written.append((name, file := f"part-{uuid4()}.parquet"))
            (folder / file).write_parquet(table, ROW_GROUP_ROWS)

    found = {"interactions": events, "hidden": _hidden(new), "guest_events": _numbered(guests)}
    for name, table in found.items():
        added, changed = _subtract(name, table, stored.filter(pc.field("table") == name))
        report.changed.update((name, file) for file in changed)
        # In time order, so that a refresh reads only the last row groups.
        write(name, added.sort_by([(key, "ascending") for key in ("timestamp", "item_id")]))
        tallies += _tally(name, added, report)
    dropped = rejected_rows("interactions", new, [*EVENT_KEY, "event_type"])
    write(
        "rejected",
        pa.concat_tables([dropped, rejected_rows("interactions", duplicates, EVENT_KEY)]),
    )
    yield from _emit(tallies, report)


def tally_files(files: Iterable[tuple[str, StoredPath]]) -> Iterator[pa.RecordBatch]:
    """Yield the `TALLIES` of stored files, each given with its table's name."""
    report, tallies = MergeReport(), list[pa.Table]()
    for name, path in files:
        with pq.ParquetFile(path.key, filesystem=path.system) as file:
            for batch in file.iter_batches(8 * ROW_GROUP_ROWS, use_threads=False):
                tallies += _tally(name, pa.table(batch), report)
    yield from _emit(tallies, report)


def _group(rows: pa.Table, key: list[str], flags: list[str]) -> pa.Table:
    """Merge the rows that have one key. `rows` counts them."""
    wanted = [*((flag, "any") for flag in flags), ([], "count_all")]
    grouped = rows.group_by(key, use_threads=False).aggregate(wanted)
    return grouped.rename_columns({f"{flag}_any": flag for flag in flags} | {"count_all": "rows"})


def _duplicate_rows(events: pa.Table) -> pa.Table:
    """Make a dropped row for each input row of an event beyond the first."""
    repeats = np.repeat(np.arange(len(events)), events["rows"].to_numpy() - 1)
    rows, blank = events.select(EVENT_KEY).take(repeats), pa.nulls(len(repeats), STRING)
    columns = [*rows.columns, pa.repeat(DUPLICATE, len(rows)), blank, blank]
    return pa.table(columns, [*EVENT_KEY, "reason", "row", "place"])


def _hidden(rows: pa.Table) -> pa.Table:
    """Select the dropped rows that still mark their item as seen, such as returns."""
    is_hidden = pc.field("reason").isin(_HIDDEN_REASONS) & pc.field("is_seen")
    rows = rows.filter(is_hidden & pc.field("user_id").is_valid())
    flagged = rows.select(EVENT_KEY).append_column("is_return", pc.equal(rows["reason"], RETURN))
    return _group(flagged, EVENT_KEY, ["is_return"])


def _numbered(guests: pa.Table) -> pa.Table:
    """Expand guests' groups to one row for each event, numbered within the group.

    Several guests may buy one item at the same time. The number tells them apart, and is the same
    if the file is given again, so that the repeats are merged.
    """
    groups = np.repeat(np.arange(len(guests)), guests["rows"].to_numpy())
    numbers = np.arange(len(groups)) - np.searchsorted(groups, groups) + 1
    rows = guests.take(groups).append_column("number", pa.array(numbers, LONG))
    return _group(rows, schemas.GUEST_EVENTS.names, [])


def _subtract(name: str, new: pa.Table, stored: pa.Table) -> tuple[pa.Table, list[str]]:
    """Return the events of a table that need writing, and the staying files that would change."""
    columns, flags = EVENT_TABLES[name].names, _FLAGS[name]
    key, events = [column for column in columns if column not in flags], new.select(columns)
    if len(moved := stored.filter(pc.field("file").is_null()).select(columns)):
        events = _group(pa.concat_tables([events, moved]), key, flags).select(columns)
    if not len(staying := stored.filter(pc.field("file").is_valid())):
        return events, []
    both = events.join(
        staying.select([*columns, "file"]), key, right_suffix="_was", use_threads=False
    )
    changed = set[str]()
    for flag in flags:
        gained = both.filter(pc.field(flag) & ~pc.field(f"{flag}_was"))
        changed.update(gained["file"].unique().to_pylist())
    return both.filter(pc.field("file").is_null()).select(columns), sorted(changed)


def _tally(name: str, events: pa.Table, report: MergeReport) -> list[pa.Table]:
    """Count some events of a table into `report`, and return the tallies of items and users."""
    if name == "hidden" or not len(events):
        return []
    if name == "guest_events":
        report.guest_events += len(events)
        return [_tally_items(events, "events")]
    times = pc.min_max(events["timestamp"])
    first, last, targets = times["min"].value, times["max"].value, pc.sum(events["is_target"])
    report.add(
        MergeReport(events=len(events), targets=targets.as_py(), first_event=first, last_event=last)
    )
    return [_tally_items(events, "events"), pa.table({"user_id": events["user_id"].unique()})]


def _tally_items(events: pa.Table, column: str) -> pa.Table:
    counts = events["item_id"].value_counts()
    return pa.table({"item_id": counts.field("values"), column: counts.field("counts")})


def _emit(tallies: list[pa.Table], report: MergeReport) -> list[pa.RecordBatch]:
    parts = [TALLIES.empty_table(), *tallies, pa.table({"report": [report.model_dump_json()]})]
    rows = pa.concat_tables(parts, promote_options="default")
    sums = [(name, "sum") for name in TALLIES.names[3:]]
    grouped = rows.group_by(TALLIES.names[:3], use_threads=False).aggregate(sums)
    return grouped.rename_columns(TALLIES.names).to_batches(2**16)
