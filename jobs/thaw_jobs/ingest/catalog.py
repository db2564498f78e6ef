"""Builds the items table from the catalog file, the log and the previous release's items.

It has one row for each item, so this is done on the driver, in Arrow.
"""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data import attributes, schemas
from thaw_core.data.times import as_datetime
from thaw_core.io import profile_rows
from thaw_core.io.readers.columns import LOG_TEXTS, normalize_name
from thaw_core.io.readers.values import TEXT_COLUMNS

ITEM_COLUMNS = ["item_id", *TEXT_COLUMNS, "launched_at", "is_available", "image"]
_SCHEMA = pa.schema(map(schemas.ITEMS.field, [*ITEM_COLUMNS, "is_listed", "attributes"]))


def completeness(rows: pa.Table) -> list[pa.ChunkedArray]:
    """Sort keys that put first a row that says "unavailable", and then the most complete."""
    return [
        rows["is_available"].fill_null(True),
        *(rows[name].is_null() for name in ITEM_COLUMNS[1:]),
        pc.negate(pc.utf8_length(rows["title"])),
    ]


def as_items(rows: pa.Table) -> pa.Table:
    """Select the columns of items. Those that `rows` lacks are blank, and its items are listed."""
    columns = {field.name: pa.nulls(len(rows), field.type) for field in _SCHEMA}
    columns["is_listed"] = pa.repeat(True, len(rows))
    columns["attributes"] = attributes.from_columns({}, len(rows))
    columns |= {name: rows[name] for name in columns.keys() & set(rows.column_names)}
    return pa.table(columns).cast(_SCHEMA)


def overlay(items: pa.Table, defaults: pa.Table) -> pa.Table:
    """Return the items of either table. A blank in `items` takes the value in `defaults`."""
    ids = pa.chunked_array([*defaults["item_id"].chunks, *items["item_id"].chunks], pa.string())
    ids = ids.unique()
    top, under = _look_up(items, ids), _look_up(defaults, ids)
    columns = [pc.coalesce(top[name], under[name]) for name in _SCHEMA.names[:-1]]
    pairs = attributes.fill(top["attributes"], under["attributes"], normalize_name)
    return pa.table([*columns, pairs], schema=_SCHEMA)


def _look_up(rows: pa.Table, ids: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Return the row of each id, or nulls."""
    return rows.take(pc.index_in(ids, rows["item_id"]))


def _with_listing(items: pa.Table, is_listed: pa.Array | pa.ChunkedArray) -> pa.Table:
    return items.set_column(_SCHEMA.get_field_index("is_listed"), "is_listed", is_listed)


def apply_updates(previous: pa.Table, updates: pa.Table, is_whole: bool) -> pa.Table:
    """Merge new catalog rows into the previous items. A blank keeps the previous value.

    If `is_whole`, items that `updates` lacks become unlisted. They keep their text, because users'
    histories still refer to them.
    """
    old = as_items(previous)
    return overlay(updates, _with_listing(old, pc.and_(old["is_listed"], not is_whole)))


def with_log_values(items: pa.Table, modes: pa.Table) -> pa.Table:
    """List every item of the log, and fill its blanks with the result of `events.item_modes`."""
    ids = modes["item_id"].unique()
    is_attribute = modes["is_attribute"]
    texts = modes.filter(pc.invert(is_attribute))
    columns = {
        name: pc.list_element(_look_up(texts.filter(pc.field("name") == name), ids)["values"], 0)
        for name in LOG_TEXTS
    }
    lists = modes.filter(is_attribute)
    entries = lists.take(pc.list_parent_indices(lists["values"]))
    cells = [
        pc.index_in(entries["item_id"], ids),
        entries["name"],
        pc.list_flatten(lists["values"]),
    ]
    pairs = attributes.from_entries(pa.table(cells, schema=attributes.ENTRIES), len(ids))
    merged = overlay(items, as_items(pa.table({"item_id": ids, **columns, "attributes": pairs})))
    return _with_listing(merged, pc.or_(merged["is_listed"], pc.is_in(merged["item_id"], ids)))


def with_event_counts(items: pa.Table, counts: pa.Table) -> pa.Table:
    """Add the `events` and `new_events` of `counts`. Items that only it has join as unlisted."""
    unknown = counts.filter(pc.invert(pc.is_in(counts["item_id"], items["item_id"])))
    unlisted = _with_listing(as_items(unknown), pa.repeat(False, len(unknown)))
    items = pa.concat_tables([items, unlisted]).sort_by("item_id")
    found = _look_up(counts, items["item_id"])
    for name in ("events", "new_events"):
        items = items.append_column(name, found[name].fill_null(0))
    return items


def with_first_seen(items: pa.Table, previous: pa.Table | None, last_event: int) -> pa.Table:
    """Add `first_seen`: the log's end at the ingest that first had the item, at the latest now.

    An item with no launch date counts as new from then.
    """
    now = pa.scalar(min(as_datetime(last_event), datetime.now(UTC)), schemas.TIME)
    known = pa.nulls(len(items), schemas.TIME)
    if previous is not None:
        known = _look_up(previous.select(["item_id", "first_seen"]), items["item_id"])["first_seen"]
    return items.append_column("first_seen", known.fill_null(now))


def count_items(items: pa.Table) -> dict[str, int]:
    """Compute the profile's item counts. `items` needs an `events` column."""
    unlisted = items["events"].filter(pc.invert(items["is_listed"]))
    return {
        profile_rows.ITEMS: len(items),
        profile_rows.UNTITLED_ITEMS: items["title"].null_count,
        profile_rows.DATED_ITEMS: len(items) - items["launched_at"].null_count,
        profile_rows.UNAVAILABLE_ITEMS: pc.sum(
            pc.invert(items["is_available"]), min_count=0
        ).as_py(),
        profile_rows.UNLISTED_EVENTS: pc.sum(unlisted, min_count=0).as_py(),
    }
