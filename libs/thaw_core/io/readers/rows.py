"""Each row with its values read, and the `reason` for dropping it or null."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.schemas import TIME
from thaw_core.io.readers import batches, ids, values
from thaw_core.io.readers.batches import Batch, each_distinct, matches
from thaw_core.io.readers.columns import DATE, LOG_TEXTS, Kind, plain
from thaw_core.io.readers.times import (
    TimeFindings,
    TimeReader,
    TimeRules,
    with_time_of_day,
    without_placeholders,
)
from thaw_core.settings import PURCHASES, Events, Ingest

EMPTY = "empty row"
REPEATED_HEADER = "repeated header"
TOTAL = "row of totals"
NO_ITEM = "not about an item"
RETURN = "return"
NOTHING_SOLD = "quantity is zero"
LOW_RATING = "rating is below the minimum"
GUEST = "no user_id"
UNUSED = "event type is not used"
DUPLICATE = "duplicate"
CONFLICT = "another row has this item_id"
HARMLESS = (EMPTY, REPEATED_HEADER, TOTAL, NO_ITEM, RETURN, NOTHING_SOLD, LOW_RATING)
"""Of the reasons that one row shows by itself, those for which it does not count as broken."""
AMBIGUOUS = "ambiguous date"
NO_TYPE = "no event type"

_FATE = {"reason": pa.string(), "row": pa.string(), "place": pa.string()}
SCHEMAS: dict[Kind, pa.Schema] = {
    "interactions": pa.schema(
        {"user_id": pa.string(), "item_id": pa.string(), "timestamp": TIME}
        | dict.fromkeys(["event_type", *LOG_TEXTS], pa.string())
        | {"copy": pa.int32(), "is_guessed": pa.bool_()}
        | _FATE
    ),
    "items": pa.schema(
        dict.fromkeys(["item_id", *values.TEXT_COLUMNS], pa.string())
        | {"launched_at": TIME, "is_available": pa.bool_(), "image": pa.string()}
        | _FATE
    ),
}
_SPACE = " \t\r\n\xa0\ufeff\0"
_BLANK = pa.array([*ids.NO_VALUE, "N/A", "n/a", "nan", "NaT", "#REF!", "#VALUE!", "#DIV/0!"])
_NOT_GIVEN = r"(?i)^(na|null|none|nil|-+|\?|tb[acd]|unknown|0000-00-00.*)$"
_NO_ENTRY = r"^\[\s*\]$"
_RETURNS = re.compile(
    r"(order|product|item|purchase|sales?|partial(ly)?|full)*"
    r"(refund(s|ed)?|return(s|ed)?|cancel(l?ed|l?ation)?|chargeback|creditnote)"
    r"(order|product|item|purchase|created|issued|completed)*"
)
_MOST_TYPES = 1000


@dataclass(frozen=True)
class Rules:
    """How to read: the settings, and what other files have shown."""

    settings: Ingest
    events: Events = field(default_factory=Events)
    times: TimeRules = field(default_factory=TimeRules)
    times_count: bool = False
    """The times are known to be a counter."""
    reads_texts: bool = False
    """The log stands in for a catalog."""
    is_item_first: bool = False
    """In a log that has no header."""
    keeps_points: bool = False
    """The id 17.0 stays as it is."""


@dataclass
class Findings:
    """What reading found, in a size that does not grow with the file."""

    rows: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    """Of each reason, and of each column that has an unreadable value."""
    filled: Counter[str] = field(default_factory=Counter)
    unreadable: Counter[str] = field(default_factory=Counter)
    """Optional values that were taken as blank, by column, out of the `filled` ones."""
    types: Counter[str] = field(default_factory=Counter)
    untyped: int = 0
    maybe_guests: set[str] = field(default_factory=set)
    times: TimeFindings = field(default_factory=TimeFindings)

    def add(self, other: "Findings") -> None:
        self.rows += other.rows
        self.untyped += other.untyped
        for name in ("reasons", "filled", "unreadable", "types", "maybe_guests"):
            getattr(self, name).update(getattr(other, name))
        self.examples = other.examples | self.examples
        self.times.add(other.times)


def type_keys(types: Iterable[str]) -> list[str]:
    """Event types as they are compared: `Order Completed` is `order_completed`."""
    return [plain(name[:100]) or name for name in types]


class RowChecker:
    """Checks the batches of one file in order, and keeps the `findings`."""

    def __init__(self, kind: Kind, file: str, rules: Rules) -> None:
        self.kind, self.file, self.rules = kind, file, rules
        self.times = TimeReader(file, rules.settings, rules.times, rules.times_count)
        self.findings = Findings(times=self.times.findings)
        self._product: dict[str, Any] = {}

    def check(self, batch: Batch, **of_the_file: object) -> pa.Table:
        """Give rows of the kind's schema. `of_the_file` are the columns that never vary."""
        of_all_variants = ("categories", "description", "image") if self.kind == "items" else ()
        batch = batches.one_row_for_each_item(batch, of_all_variants)
        batch.columns = {name: _trimmed(column) for name, column in batch.columns.items()}
        is_empty = reduce(pc.and_, (column.is_null() for column in batch.columns.values()))
        columns, faults = (self._events if self.kind == "interactions" else self._items)(batch)
        faults = {
            "malformed line": batch.malformed.is_valid(),
            REPEATED_HEADER: batch[batches.HEADER].is_valid(),
            EMPTY: is_empty,
            **faults,
        }
        reasons = pc.case_when(pa.StructArray.from_arrays(faults.values(), faults), *faults)
        columns |= self._fates(batch, reasons)
        columns |= {name: pa.repeat(value, len(batch)) for name, value in of_the_file.items()}
        if "event_type" in columns:
            is_untyped = pc.and_(columns["event_type"].is_null(), reasons.is_null())
            self.findings.untyped += is_untyped.true_count
        schema = SCHEMAS[self.kind]
        return pa.table({name: columns[name] for name in schema.names}).cast(schema)

    def _events(self, batch: Batch) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        events, found = self.rules.events, self.findings
        users, user_faults = self._ids(batch, "user_id")
        items, item_faults = self._ids(batch, "item_id")
        found.maybe_guests.update(
            users.filter(pc.is_in(users, pa.array(ids.MAYBE_GUESTS))).unique().to_pylist()
        )
        written = batch["timestamp"]
        if DATE in batch.columns:
            written = with_time_of_day(batch[DATE], written)
        # A row of totals or of units says nothing of how the times are written.
        times, is_unordered = self.times.read(pc.if_else(items.is_valid(), written, None))
        times = without_placeholders(times)
        types = self._types(batch)
        is_sale = pc.or_(types.is_null(), _among(types, events.targets or PURCHASES))
        quantities = self._optional(batch, "quantity", values.read_number, pa.float64())
        faults = {
            NO_ITEM: pc.or_(matches(items, _NO_ENTRY), pc.and_not(items.is_null(), is_sale)),
            TOTAL: pc.and_(_is_total(batch), times.is_null()),
            "no item_id": items.is_null(),
            **item_faults,
            **user_faults,
            AMBIGUOUS: is_unordered,
            "unreadable timestamp": times.is_null(),
            RETURN: pc.or_(
                each_distinct(types, self._is_return, pa.bool_()).fill_null(False),
                pc.and_not(pc.less(quantities, 0).fill_null(False), matches(types, "cart|basket")),
            ),
            NOTHING_SOLD: pc.and_(is_sale, pc.equal(quantities, 0)),
        }
        if events.min_rating is not None:
            written = _given(batch["rating"])
            ratings = each_distinct(written, values.read_number, pa.float64())
            faults["unreadable rating"] = pc.and_(written.is_valid(), ratings.is_null())
            faults[LOW_RATING] = pc.less(ratings, events.min_rating)
        columns = {"user_id": users, "item_id": items, "timestamp": times, "event_type": types}
        return columns | {name: _texts(batch, name) for name in LOG_TEXTS}, faults

    def _types(self, batch: Batch) -> pa.Array:
        names = pc.utf8_lower(_unless_blank(batch["event_type"]))
        counts, wanted = self.findings.types, type_keys(self.rules.events.targets or PURCHASES)
        for name, count in _counted(names):
            if len(counts) < _MOST_TYPES or name in counts or type_keys([name])[0] in wanted:
                counts[name[:100]] += count
        return each_distinct(names, lambda name: type_keys([name])[0], pa.string())

    def _is_return(self, key: str) -> bool:
        events = self.rules.events
        if events.returns is not None:
            return key in type_keys(events.returns)
        has_a_role = key in type_keys([*(events.targets or ()), *(events.history or ())])
        return bool(_RETURNS.fullmatch(key)) and not has_a_role

    def _items(self, batch: Batch) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        is_variant = self._fill_variants(batch)
        items, item_faults = self._ids(batch, "item_id")
        written = batch["launched_at"]
        if written.type == pa.string():
            written = _given(pc.if_else(matches(written, r"^0(\.0+)?$"), None, written))
        launches, is_unordered = self.times.read(written)
        self._note_unreadable("launched_at", written, launches)
        columns = {name: _texts(batch, name) for name in values.TEXT_COLUMNS} | {
            "item_id": items,
            "launched_at": launches,
            "is_available": self._optional(batch, "available", values.read_flag, pa.bool_()),
            "image": each_distinct(batch["image"], values.read_picture, pa.string()),
        }
        faults = {
            TOTAL: pc.and_(_is_total(batch), pc.or_(items.is_null(), columns["title"].is_null())),
            NO_ITEM: pc.or_(matches(items, _NO_ENTRY), pc.and_(items.is_null(), is_variant)),
            "no item_id": items.is_null(),
            **item_faults,
            AMBIGUOUS: is_unordered,
        }
        return columns, faults

    def _fill_variants(self, batch: Batch) -> pa.Array:
        """Shopify writes a product's texts on its first row only. Tell which rows follow one."""
        if "product" not in batch.columns:
            return pa.repeat(False, len(batch))
        shared = [
            name
            for name in ("product", *values.TEXT_COLUMNS, "launched_at", "image")
            if name in batch.columns
        ]
        rows, follows = pa.table({name: batch[name] for name in shared}).to_pylist(), []
        for row in rows:
            follows.append(bool(row["product"]) and row["product"] == self._product.get("product"))
            if follows[-1]:
                row.update({name: self._product[name] for name in shared if row[name] is None})
            else:
                self._product = row
        for name in shared:
            batch.columns[name] = pa.array([row[name] for row in rows], batch[name].type)
        return pa.array(follows, pa.bool_())

    def _ids(self, batch: Batch, column: str) -> tuple[pa.Array, dict[str, pa.Array]]:
        rules = self.rules
        found = ids.read_ids(batch[column], column, self.file, rules.settings, rules.keeps_points)
        too_long = f"{column} is longer than {ids.ID_LENGTH} characters"
        return found, {
            f"nested {column}": matches(found, batches.NESTED),
            too_long: pc.greater(pc.utf8_length(found), ids.ID_LENGTH),
        }

    def _optional(
        self, batch: Batch, column: str, read: Callable[[str], object], to: pa.DataType
    ) -> pa.Array:
        written = _given(batch[column])
        found = each_distinct(written, read, to)
        self._note_unreadable(column, written, found)
        return found

    def _note_unreadable(self, column: str, written: pa.Array, found: pa.Array) -> None:
        self.findings.filled[column] += len(written) - written.null_count
        if len(lost := written.filter(pc.and_(written.is_valid(), found.is_null()))):
            self.findings.unreadable[column] += len(lost)
            self.findings.examples.setdefault(column, _as_text(lost[:1])[0] or "")

    def _fates(self, batch: Batch, reasons: pa.Array) -> dict[str, pa.Array]:
        """Count the dropped rows, and keep each as it was read, with its place in the file."""
        self.findings.rows += len(batch)
        self.findings.reasons.update(dict(_counted(reasons)))
        is_dropped = reasons.is_valid()
        dropped = batch.take(pc.indices_nonzero(is_dropped))
        cells = zip(*map(_as_text, dropped.columns.values()), strict=True)
        rows = [
            line[: 10 * values.TEXT_LENGTH] if line else _as_json(dropped.columns, row)
            for line, row in zip(dropped.malformed.to_pylist(), cells, strict=True)
        ]
        places = [f"{self.file}:{line}" for line in dropped.lines.to_pylist()]
        for reason, row, place in zip(reasons.drop_null().to_pylist(), rows, places, strict=True):
            if reason not in self.findings.examples:
                self.findings.examples[reason] = f"{row[:150]!r} at {place}"
        spread = partial(pc.replace_with_mask, pa.nulls(len(batch), pa.string()), is_dropped)
        return {
            "reason": reasons,
            "row": spread(pa.array(rows, pa.string())),
            "place": spread(pa.array(places, pa.string())),
        }


def _trimmed(column: pa.Array) -> pa.Array:
    if column.type != pa.string():
        return column
    column = pc.utf8_trim(column, _SPACE)
    return pc.if_else(pc.equal(column, ""), None, column)


def _unless_blank(column: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(column, _BLANK), None, column)


def _given(column: pa.Array) -> pa.Array:
    """Of a number, flag or date, more words stand for no value than of a text."""
    return pc.if_else(matches(column, _NOT_GIVEN), None, _unless_blank(column))


def _texts(batch: Batch, column: str) -> pa.Array:
    written = (_unless_blank if column == "title" else _given)(batch[column])
    read = partial(values.read_text, is_page=column == "description")
    return each_distinct(written, read, pa.string())


def _is_total(batch: Batch) -> pa.Array:
    labels = (batch[name] for name in ("item_id", "user_id", "title") if name in batch.columns)
    words = r"(?i)^((grand |sub-? ?)?totals?|sum|summe|gesamt):?$"
    return reduce(pc.or_, (matches(label, words) for label in labels), pa.repeat(False, len(batch)))


def _among(types: pa.Array, names: Iterable[str]) -> pa.Array:
    return pc.is_in(types, pa.array(type_keys(names), pa.string()))


def _counted(column: pa.Array) -> Iterable[tuple[str, int]]:
    return ((row["values"], row["counts"]) for row in column.drop_null().value_counts().to_pylist())


def _as_text(column: pa.Array) -> list[str | None]:
    return column.cast(pa.string()).to_pylist()


def _as_json(names: Iterable[str], row: Iterable[str | None]) -> str:
    cells = {name: v[: values.TEXT_LENGTH] for name, v in zip(names, row, strict=True) if v}
    return json.dumps(cells, ensure_ascii=False, separators=(",", ":")) if cells else "{}"
