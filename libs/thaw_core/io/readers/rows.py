"""Parses raw rows into typed ones, each with a `reason` for dropping it or null."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data import attributes
from thaw_core.data.schemas import ATTRIBUTES, TIME
from thaw_core.io.readers import attribute_cells, batches, ids, values
from thaw_core.io.readers.batches import RawBatch, map_distinct, matches
from thaw_core.io.readers.columns import DATE, LOG_TEXTS, Kind, normalize_name
from thaw_core.io.readers.times import (
    TimeReader,
    TimeRules,
    TimeStats,
    join_date_and_time,
    null_placeholder_times,
)
from thaw_core.settings import PURCHASES, Events, Ingest

# The reasons for dropping a row, as the `rejected` and `profile` tables store them.
EMPTY = "empty row"
REPEATED_HEADER = "repeated header"
TOTAL = "row of totals"
NO_ITEM = "not about an item"
RETURN = "return"
ZERO_QUANTITY = "quantity is zero"
LOW_RATING = "rating is below the minimum"
GUEST = "no user_id"
UNUSED_TYPE = "event type is not used"
DUPLICATE = "duplicate"
CONFLICT = "another row has this {}"
"""Formatted with the id's column."""
BENIGN_REASONS = (EMPTY, REPEATED_HEADER, TOTAL, NO_ITEM, RETURN, ZERO_QUANTITY, LOW_RATING)
"""The parser's reasons that do not count towards `ingest.max_rejected`."""
AMBIGUOUS_DATE = "ambiguous date"
NO_TYPE = "no event type"
MALFORMED = "malformed line"
NO_ITEM_ID = "no item_id"
UNREADABLE_TIME = "unreadable timestamp"
UNREADABLE_RATING = "unreadable rating"
NESTED_ID = "nested {}"
"""Formatted with the id's column."""

_COMMON_COLUMNS = {"attributes": ATTRIBUTES} | dict.fromkeys(
    ["reason", "row", "place"], pa.string()
)
SCHEMAS: dict[Kind, pa.Schema] = {
    "interactions": pa.schema(
        {"user_id": pa.string(), "item_id": pa.string(), "timestamp": TIME}
        | dict.fromkeys(["event_type", *LOG_TEXTS], pa.string())
        | {"copy": pa.int32(), "is_guessed": pa.bool_()}
        | _COMMON_COLUMNS
    ),
    "items": pa.schema(
        dict.fromkeys(["item_id", *values.TEXT_COLUMNS], pa.string())
        | {"launched_at": TIME, "is_available": pa.bool_(), "image": pa.string()}
        | _COMMON_COLUMNS
    ),
    "users": pa.schema({"user_id": pa.string()} | _COMMON_COLUMNS),
}
_BLANK = pa.array(sorted(values.BLANKS))
_NOT_GIVEN = r"(?i)^(na|null|none|nil|-+|\?|tb[acd]|unknown|0000-00-00.*)$"
_NO_ENTRY = r"^\[\s*\]$"
_RETURNS = re.compile(
    r"(order|product|item|purchase|sales?|partial(ly)?|full)*"
    r"(refund(s|ed)?|return(s|ed)?|cancel(l?ed|l?ation)?|chargeback|creditnote)"
    r"(order|product|item|purchase|created|issued|completed)*"
)
_MAX_TYPES = 1000


@dataclass(frozen=True)
class ReadRules:
    """How to parse a source: the settings, and what other files have shown."""

    settings: Ingest
    events: Events = field(default_factory=Events)
    times: TimeRules = field(default_factory=TimeRules)
    times_are_counter: bool = False
    """Whether the times are known to be sequence numbers."""
    reads_texts: bool = False
    """Whether to read item texts from the log, because there is no catalog."""
    is_item_first: bool = False
    """Whether a log with no header has the item before the user."""
    keeps_float_ids: bool = False
    """Whether an id such as 17.0 stays as written."""


@dataclass
class ReadStats:
    """Counts and examples from parsing. Their size does not grow with the file."""

    rows: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    """Dropped rows, by reason."""
    examples: dict[str, str] = field(default_factory=dict)
    """One example for each reason, and for each column that has an unreadable value."""
    filled: Counter[str] = field(default_factory=Counter)
    """Values that are not blank, by optional column."""
    unreadable: Counter[str] = field(default_factory=Counter)
    """How many of the `filled` values could not be parsed, and were taken as blank."""
    types: Counter[str] = field(default_factory=Counter)
    """Rows, by event type."""
    untyped: int = 0
    """Kept rows that have no event type."""
    ambiguous_users: set[str] = field(default_factory=set)
    """The user ids that may or may not stand for guests."""
    times: TimeStats = field(default_factory=TimeStats)
    days: set[int] = field(default_factory=set)
    """The UTC dates of a log's rows, in days since 1970."""

    def add(self, other: "ReadStats") -> None:
        """Merge another split's statistics into these."""
        self.rows += other.rows
        self.untyped += other.untyped
        self.reasons.update(other.reasons)
        self.filled.update(other.filled)
        self.unreadable.update(other.unreadable)
        self.types.update(other.types)
        self.ambiguous_users |= other.ambiguous_users
        self.days |= other.days
        self.examples = other.examples | self.examples
        self.times.add(other.times)


def type_keys(types: Iterable[str]) -> list[str]:
    """Normalise event types for comparison, so that `Order Completed` equals `order_completed`."""
    return [normalize_name(name[:100]) or name for name in types]


class RowParser:
    """Parses the batches of one file in order, and collects their `stats`."""

    def __init__(self, kind: Kind, file: str, rules: ReadRules) -> None:
        self.kind, self.file, self.rules = kind, file, rules
        self.times = TimeReader(file, rules.settings, rules.times, rules.times_are_counter)
        self.stats = ReadStats(times=self.times.stats)
        self._product: dict[str, Any] = {}

    def parse(self, batch: RawBatch, **constants: object) -> pa.Table:
        """Parse a batch into a table of `SCHEMAS[kind]`. `constants` are columns with one value."""
        shared_columns = ("categories", "description", "image") if self.kind == "items" else ()
        batch = batches.explode_items(batch, shared_columns)
        batch.columns = {name: _trim(column) for name, column in batch.columns.items()}
        batch.attributes = attribute_cells.parse(batch.attributes)
        is_empty = reduce(pc.and_, (column.is_null() for column in batch.columns.values()))
        if self.kind == "users":
            is_empty = pc.and_(is_empty, pc.equal(batch.attributes.value_lengths(), 0))
        columns, drop_masks = {
            "interactions": self._parse_events,
            "items": self._parse_items,
            "users": self._parse_users,
        }[self.kind](batch)
        drop_masks = {
            MALFORMED: batch.malformed.is_valid(),
            REPEATED_HEADER: batch[batches.HEADER].is_valid(),
            EMPTY: is_empty,
            **drop_masks,
        }
        # A row gets the first reason whose mask is true.
        reasons = pc.case_when(
            pa.StructArray.from_arrays(drop_masks.values(), drop_masks), *drop_masks
        )
        columns |= self._record_rejections(batch, reasons) | {"attributes": batch.attributes}
        columns |= {name: pa.repeat(value, len(batch)) for name, value in constants.items()}
        if "event_type" in columns:
            is_untyped = pc.and_(columns["event_type"].is_null(), reasons.is_null())
            self.stats.untyped += is_untyped.true_count
        schema = SCHEMAS[self.kind]
        return pa.table({name: columns[name] for name in schema.names}).cast(schema)

    def _parse_events(self, batch: RawBatch) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        """Return a log's columns, and for each reason a mask of the rows that it applies to."""
        events, found = self.rules.events, self.stats
        users, user_masks = self._parse_ids(batch, "user_id")
        items, item_masks = self._parse_ids(batch, "item_id")
        found.ambiguous_users.update(
            users.filter(pc.is_in(users, pa.array(ids.AMBIGUOUS_USER_IDS))).unique().to_pylist()
        )
        raw = batch["timestamp"]
        if DATE in batch.columns:
            raw = join_date_and_time(batch[DATE], raw)
        # Rows with no item, such as totals, must not influence the inferred time format.
        times, is_unordered = self.times.read(pc.if_else(items.is_valid(), raw, None))
        times = null_placeholder_times(times)
        found.days.update(times.drop_null().cast(pa.date32()).unique().cast(pa.int32()).to_pylist())
        types = self._parse_types(batch)
        is_sale = pc.or_(types.is_null(), _is_type_in(types, events.targets or PURCHASES))
        quantities = self._parse_optional(batch, "quantity", values.read_number, pa.float64())
        drop_masks = {
            NO_ITEM: pc.or_(matches(items, _NO_ENTRY), pc.and_not(items.is_null(), is_sale)),
            TOTAL: pc.and_(_is_total(batch), times.is_null()),
            NO_ITEM_ID: items.is_null(),
            **item_masks,
            **user_masks,
            AMBIGUOUS_DATE: is_unordered,
            UNREADABLE_TIME: times.is_null(),
            RETURN: pc.or_(
                map_distinct(types, self._is_return, pa.bool_()).fill_null(False),
                pc.and_not(pc.less(quantities, 0).fill_null(False), matches(types, "cart|basket")),
            ),
            ZERO_QUANTITY: pc.and_(is_sale, pc.equal(quantities, 0)),
        }
        if events.min_rating is not None:
            raw = _null_placeholders(batch["rating"])
            ratings = map_distinct(raw, values.read_number, pa.float64())
            drop_masks[UNREADABLE_RATING] = pc.and_(raw.is_valid(), ratings.is_null())
            drop_masks[LOW_RATING] = pc.less(ratings, events.min_rating)
        columns = {"user_id": users, "item_id": items, "timestamp": times, "event_type": types}
        return columns | {name: _parse_texts(batch, name) for name in LOG_TEXTS}, drop_masks

    def _parse_types(self, batch: RawBatch) -> pa.Array:
        names = pc.utf8_lower(_null_blanks(batch["event_type"]))
        counts, wanted = self.stats.types, type_keys(self.rules.events.targets or PURCHASES)
        for name, count in _value_counts(names):
            if len(counts) < _MAX_TYPES or name in counts or type_keys([name])[0] in wanted:
                counts[name[:100]] += count
        return map_distinct(names, lambda name: type_keys([name])[0], pa.string())

    def _is_return(self, key: str) -> bool:
        events = self.rules.events
        if events.returns is not None:
            return key in type_keys(events.returns)
        has_a_role = key in type_keys([*(events.targets or ()), *(events.history or ())])
        return bool(_RETURNS.fullmatch(key)) and not has_a_role

    def _parse_items(self, batch: RawBatch) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        """Return a catalog's columns, and for each reason a mask of the rows that it applies to."""
        is_variant = self._fill_variants(batch)
        items, item_masks = self._parse_ids(batch, "item_id")
        raw = batch["launched_at"]
        if raw.type == pa.string():
            raw = _null_placeholders(pc.if_else(matches(raw, r"^0(\.0+)?$"), None, raw))
        launches, is_unordered = self.times.read(raw)
        self._count_unreadable("launched_at", raw, launches)
        columns = {name: _parse_texts(batch, name) for name in values.TEXT_COLUMNS} | {
            "item_id": items,
            "launched_at": launches,
            "is_available": self._parse_optional(batch, "available", values.read_flag, pa.bool_()),
            "image": map_distinct(batch["image"], values.read_picture, pa.string()),
        }
        drop_masks = {
            TOTAL: pc.and_(_is_total(batch), pc.or_(items.is_null(), columns["title"].is_null())),
            NO_ITEM: pc.or_(matches(items, _NO_ENTRY), pc.and_(items.is_null(), is_variant)),
            NO_ITEM_ID: items.is_null(),
            **item_masks,
            AMBIGUOUS_DATE: is_unordered,
        }
        return columns, drop_masks

    def _parse_users(self, batch: RawBatch) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        users, masks = self._parse_ids(batch, "user_id")
        return {"user_id": users}, {GUEST: users.is_null(), **masks}

    def _fill_variants(self, batch: RawBatch) -> pa.Array:
        """Copy a product's values to its later rows, since Shopify writes them on the first only.

        Return a mask of those later rows.
        """
        if "product" not in batch.columns:
            return pa.repeat(False, len(batch))
        shared = [
            name
            for name in ("product", *values.TEXT_COLUMNS, "launched_at", "image")
            if name in batch.columns
        ]
        rows, follows = pa.table({name: batch[name] for name in shared}).to_pylist(), []
        inherited = []
        for row, pairs in zip(rows, batch.attributes.to_pylist(), strict=True):
            follows.append(bool(row["product"]) and row["product"] == self._product.get("product"))
            if follows[-1]:
                row.update({name: self._product[name] for name in shared if row[name] is None})
            else:
                shared_pairs = [p for p in pairs if not p["name"].lower().startswith("variant")]
                self._product = row | {"attributes": shared_pairs}
            inherited.append(self._product["attributes"])
        batch.attributes = attributes.fill(batch.attributes, pa.array(inherited, ATTRIBUTES), str)
        for name in shared:
            batch.columns[name] = pa.array([row[name] for row in rows], batch[name].type)
        return pa.array(follows, pa.bool_())

    def _parse_ids(self, batch: RawBatch, column: str) -> tuple[pa.Array, dict[str, pa.Array]]:
        rules = self.rules
        found = ids.read_ids(
            batch[column], column, self.file, rules.settings, rules.keeps_float_ids
        )
        too_long = f"{column} is longer than {ids.ID_LENGTH} characters"
        return found, {
            NESTED_ID.format(column): matches(found, batches.NESTED),
            too_long: pc.greater(pc.utf8_length(found), ids.ID_LENGTH),
        }

    def _parse_optional(
        self, batch: RawBatch, column: str, read: Callable[[str], object], to: pa.DataType
    ) -> pa.Array:
        raw = _null_placeholders(batch[column])
        found = map_distinct(raw, read, to)
        self._count_unreadable(column, raw, found)
        return found

    def _count_unreadable(self, column: str, raw: pa.Array, found: pa.Array) -> None:
        self.stats.filled[column] += len(raw) - raw.null_count
        if len(unreadable := raw.filter(pc.and_(raw.is_valid(), found.is_null()))):
            self.stats.unreadable[column] += len(unreadable)
            self.stats.examples.setdefault(column, _as_text(unreadable[:1])[0] or "")

    def _record_rejections(self, batch: RawBatch, reasons: pa.Array) -> dict[str, pa.Array]:
        """Count the dropped rows, and return the columns with their reason, raw text and place."""
        self.stats.rows += len(batch)
        self.stats.reasons.update(dict(_value_counts(reasons)))
        is_dropped = reasons.is_valid()
        dropped = batch.take(pc.indices_nonzero(is_dropped))
        cells = zip(*map(_as_text, dropped.columns.values()), strict=True)
        rows = [
            line[: 10 * values.TEXT_LENGTH] if line else _as_json(dropped.columns, row)
            for line, row in zip(dropped.malformed.to_pylist(), cells, strict=True)
        ]
        places = [f"{self.file}:{line}" for line in dropped.lines.to_pylist()]
        for reason, row, place in zip(reasons.drop_null().to_pylist(), rows, places, strict=True):
            if reason not in self.stats.examples:
                self.stats.examples[reason] = f"{row[:150]!r} at {place}"
        scatter = partial(pc.replace_with_mask, pa.nulls(len(batch), pa.string()), is_dropped)
        return {
            "reason": reasons,
            "row": scatter(pa.array(rows, pa.string())),
            "place": scatter(pa.array(places, pa.string())),
        }


def _trim(column: pa.Array) -> pa.Array:
    if column.type != pa.string():
        return column
    column = pc.utf8_trim(column, batches.SPACE)
    return pc.if_else(pc.equal(column, ""), None, column)


def _null_blanks(column: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(column, _BLANK), None, column)


def _null_placeholders(column: pa.Array) -> pa.Array:
    """Null the blanks, and also words such as `none` and `tbd`, which only a title may be."""
    return pc.if_else(matches(column, _NOT_GIVEN), None, _null_blanks(column))


def _parse_texts(batch: RawBatch, column: str) -> pa.Array:
    raw = (_null_blanks if column == "title" else _null_placeholders)(batch[column])
    read = partial(values.read_text, is_html_page=column == "description")
    return map_distinct(raw, read, pa.string())


def _is_total(batch: RawBatch) -> pa.Array:
    labels = (batch[name] for name in ("item_id", "user_id", "title") if name in batch.columns)
    words = r"(?i)^((grand |sub-? ?)?totals?|sum|summe|gesamt):?$"
    return reduce(pc.or_, (matches(label, words) for label in labels), pa.repeat(False, len(batch)))


def _is_type_in(types: pa.Array, names: Iterable[str]) -> pa.Array:
    return pc.is_in(types, pa.array(type_keys(names), pa.string()))


def _value_counts(column: pa.Array) -> Iterable[tuple[str, int]]:
    return ((row["values"], row["counts"]) for row in column.drop_null().value_counts().to_pylist())


def _as_text(column: pa.Array) -> list[str | None]:
    return column.cast(pa.string()).to_pylist()


def _as_json(names: Iterable[str], row: Iterable[str | None]) -> str:
    cells = {name: v[: values.TEXT_LENGTH] for name, v in zip(names, row, strict=True) if v}
    return json.dumps(cells, ensure_ascii=False, separators=(",", ":")) if cells else "{}"
