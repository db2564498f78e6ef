"""Parses a column of times as UTC, and infers its date order and unit from its values."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.schemas import TIME
from thaw_core.errors import InputError
from thaw_core.io.readers.batches import map_distinct, matches
from thaw_core.io.readers.dates import NUMERIC_DATE, DateOrder, UnknownZoneError, read_date
from thaw_core.settings import Ingest

MAX_COUNTER = 10**8
"""A smaller number would be a Unix time before March 1973, so it is a counter or no time."""
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_EARLIEST, _LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(2201, 1, 1, tzinfo=UTC)
_MICROS: dict[str | None, int | Decimal] = {
    "s": 10**6,
    "ms": 10**3,
    "us": 1,
    "ns": Decimal("0.001"),
}
_EPOCH_DAY = 25569
"""A spreadsheet's number for 1970-01-01."""
# It does not match 1.40007E+09, a time that a spreadsheet has rounded.
_NUMBER = re.compile(
    r"[-+]?(\d{1,20}([.,]\d{1,20})?|\d\.(\d{9,20}[eE]\+|\d{1,20}[eE])\d\d?)", re.ASCII
)
_MONTH, _DAY = r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_COMPACT = re.compile(rf"(19|20)\d\d{_MONTH}{_DAY}(\d{{4}}|\d{{6}}|\d{{9}})?")
_HOUR = r"([01]\d|2[0-3])"
_LONG_LOOKALIKES = {
    "hours, as in 2024013109": f"20[0-3]\\d{_MONTH}{_DAY}{_HOUR}",
    "times, as in 2401310930": f"2\\d{_MONTH}{_DAY}{_HOUR}([0-5]\\d){{1,2}}",
    ".NET's ticks": r"6[34]\d{16}",
}
_LONG_LOOKALIKE = re.compile("|".join(_LONG_LOOKALIKES.values()))
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?%s)%s$"

_DAYS = "a spreadsheet's day numbers"
_LOOKALIKES: dict[str, Callable[[str], object]] = {
    _DAYS: lambda text: _EPOCH_DAY < float(text) < 55_000,
    "years": re.compile(r"(19|20)\d\d").fullmatch,
    "months or weeks, as in 202401": re.compile(r"(19|20)\d\d[0-5]\d").fullmatch,
    "days of a year, as in 2024031": re.compile(r"(19|20)\d\d[0-3]\d\d").fullmatch,
    "dates, as in 240131": re.compile(rf"\d\d{_MONTH}{_DAY}").fullmatch,
    "dates, as in 31012024": re.compile(r"[0-3]?\d[0-3]\d(19|20)\d\d").fullmatch,
    "times of day, as in 93000": re.compile(r"([01]?\d|2[0-3])[0-5]\d[0-5]\d").fullmatch,
    "days since 1970": lambda text: 14_000 < float(text) <= _EPOCH_DAY,
    **{name: re.compile(pattern).fullmatch for name, pattern in _LONG_LOOKALIKES.items()},
}
"""Other things that a column of numbers may be than Unix time, each with a test of one value."""


@dataclass(frozen=True)
class TimeRules:
    """How to parse times, as inferred from the whole column or from an earlier log."""

    order: DateOrder | None = None
    has_real_times: bool = False
    """Whether the column has calendar times, in which case a small number is unreadable."""


@dataclass
class TimeStats:
    """The evidence about a column's time format."""

    orders: dict[DateOrder, str] = field(default_factory=dict)
    """For each order that some date proves, one such date."""
    unordered: int = 0
    """How many dates were not parsed because their order was unknown."""
    has_real_times: bool = False
    has_small_numbers: bool = False
    lookalikes: set[str] = field(default_factory=lambda: set(_LOOKALIKES))
    """The keys of `_LOOKALIKES` that every number so far fits."""
    example: str | None = None
    """One of those numbers, for error messages."""

    def add(self, other: "TimeStats") -> None:
        self.orders = other.orders | self.orders
        self.unordered += other.unordered
        self.has_real_times |= other.has_real_times
        self.has_small_numbers |= other.has_small_numbers
        self.lookalikes &= other.lookalikes
        self.example = self.example or other.example

    def resolve_rules(
        self, file: str, column: str, settings: Ingest, earlier: TimeRules
    ) -> TimeRules:
        """Decide how to parse the column. Raise InputError if it can be read in two ways."""
        if len(self.orders) > 1 and not settings.date_order:
            raise InputError(
                f"The dates in {file} have now the day or the month first, as in "
                f"{self.orders['dmy']!r} and {self.orders['mdy']!r}: write them all one way, or "
                "set ingest.date_order to dmy or mdy."
            )
        meaning = next((name for name in _LOOKALIKES if name in self.lookalikes), None)
        if self.example and meaning == _DAYS:
            raise InputError(
                f"The times in {file}, such as {self.example}, may be {_DAYS} or seconds: set "
                "ingest.time_unit to days or to s."
            )
        if self.example and meaning and not self.has_real_times:
            raise InputError(
                f"The times in {file}, such as {self.example}, look like {meaning}, and not like "
                f"Unix time: write them as 2024-01-31T09:30:00Z, name another column (or '') in "
                f"ingest.columns.{column}, or set ingest.time_unit=s if they do count seconds."
            )
        order = next(iter(self.orders), earlier.order)
        return TimeRules(order, self.has_real_times or earlier.has_real_times)


class TimeReader:
    """Parses one file's times batch by batch, and collects their `stats`."""

    def __init__(self, file: str, settings: Ingest, rules: TimeRules, is_counter: bool) -> None:
        """With `is_counter`, numbers are known to be a counter, whatever they look like."""
        self.file, self.settings, self.rules = file, settings, rules
        self.zone = ZoneInfo(settings.time_zone) if settings.time_zone else UTC
        self.stats = TimeStats(lookalikes=set()) if is_counter else TimeStats()

    def read(self, values: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Return the times, null where unreadable, and a mask of the dates that need an order."""
        is_unordered = pa.repeat(False, len(values))
        times = self._read_vectorized(values)
        if times is not None:
            self.stats.has_real_times |= times.null_count < len(times)
        else:
            is_numeric_date = matches(values, r"^\d\d?[-/.] ?\d\d?[-/.] ?(\d{4}|\d\d)(\D|$)")
            self._record_orders(values.filter(is_numeric_date).unique().to_pylist())
            times = map_distinct(values, self._parse_micros, pa.int64()).cast(TIME)
            if not self.settings.date_order:
                has_year = matches(values, r"^\d+\D+\d+\D+\d{4}")
                is_settled = pc.and_(has_year, bool(self._order))
                is_unordered = pc.and_not(is_numeric_date, is_settled)
                self.stats.unordered += is_unordered.true_count
        is_plausible = pc.and_(pc.greater_equal(times, _EARLIEST), pc.less(times, _LATEST))
        return pc.if_else(is_plausible, times, None), is_unordered

    def _read_vectorized(self, values: pa.Array) -> pa.Array | None:
        """Parse a column that is all native times, Unix seconds or ISO 8601. Else return None."""

        def all_match(pattern: str) -> bool:
            return matches(values, pattern).true_count + values.null_count == len(values)

        if values.type == pa.string():
            if self.settings.time_unit in (None, "s") and all_match(r"^1\d{9}$"):
                return pc.multiply(values.cast(pa.int64()), 10**6).cast(TIME)
            try:
                if all_match(_ISO % (r"(Z|[+-]\d\d:\d\d)", "")):
                    return values.cast(TIME)
                if self.zone is UTC and all_match(_ISO % ("", "?")):
                    return values.cast(pa.timestamp("us")).cast(TIME)
            except pa.ArrowInvalid:  # such as the 31st of February
                pass
            return None
        if getattr(values.type, "tz", None) or self.zone is UTC:
            return values.cast(pa.timestamp("us"), safe=False).cast(TIME)
        local = values.cast(pa.timestamp("us"), safe=False)
        zoned = pc.assume_timezone(
            local, str(self.zone), ambiguous="earliest", nonexistent="latest"
        )
        return zoned.cast(TIME)

    @property
    def _order(self) -> DateOrder | None:
        return next(iter(self.stats.orders), self.rules.order)

    def _record_orders(self, dates: list[str]) -> None:
        for text in dates:
            found = NUMERIC_DATE.match(text)
            if found and len(found[3]) == 4 and (int(found[1]) > 12) != (int(found[2]) > 12):
                self.stats.orders.setdefault("dmy" if int(found[1]) > 12 else "mdy", text)

    def _parse_micros(self, text: str) -> int | None:
        if _NUMBER.fullmatch(text):
            if self.settings.time_unit in _MICROS or not _COMPACT.fullmatch(text):
                micros = self._number_to_micros(text.replace(",", "."))
                return micros if micros is None or abs(micros) < 2**62 else None
            text = f"{text[:8]}T{text[8:14] or '00'}{'.' * (len(text) > 14)}{text[14:]}"
        numeric = NUMERIC_DATE.match(text)
        order = self.settings.date_order or (self._order if numeric and numeric[3][2:] else None)
        try:
            time = read_date(text, order, self.zone)
        except UnknownZoneError as zone:
            raise InputError(
                f"The time {text[:60]!r} in {self.file} is in {zone}, which does not tell its "
                "offset: set ingest.time_zone to the place that uses it, such as Europe/London for "
                "BST or America/Chicago for CST, or write offsets such as +01:00."
            ) from None
        self.stats.has_real_times |= time is not None
        return None if time is None else (time - _EPOCH) // _MICROSECOND

    def _number_to_micros(self, text: str) -> int | None:
        """Convert a number to microseconds. With no unit set, its magnitude decides the unit."""
        number, unit, found = Decimal(text), self.settings.time_unit, self.stats
        size = abs(number)
        if unit in _MICROS:
            return int(number * _MICROS[unit] // 1)
        if unit == "days" and size < MAX_COUNTER:
            local = _EPOCH.replace(tzinfo=self.zone)
            with suppress(OverflowError):
                local += timedelta(seconds=round((number - _EPOCH_DAY) * 86400))
                return (local - _EPOCH) // _MICROSECOND if number > 1 else None
            return None
        if size >= MAX_COUNTER and not _LONG_LOOKALIKE.fullmatch(text):
            found.has_real_times = True
        elif number > 0 and found.lookalikes:
            whole = text.removesuffix(".0")
            found.lookalikes = {name for name in found.lookalikes if _LOOKALIKES[name](whole)}
            found.example = text
        if size < MAX_COUNTER:
            found.has_small_numbers = True
            if self.rules.has_real_times:
                return None
        unit = "s" if size < 10**11 else "ms" if size < 10**14 else "us" if size < 10**17 else "ns"
        return int(number * _MICROS[unit] // 1)


def is_counter(last_event: int | None) -> bool:
    """Tell whether a log's times are sequence numbers, from the last one in microseconds."""
    return last_event is not None and last_event < MAX_COUNTER * 10**6


def null_placeholder_times(times: pa.Array) -> pa.Array:
    """Null the first instant of 1900 and of 1970, which databases write for a missing time.

    A column of counters is left as it is.
    """
    if is_counter(pc.max(times).value):
        return times
    return pc.if_else(pc.is_in(times, pa.array([_EARLIEST, _EPOCH], TIME)), None, times)


def join_date_and_time(dates: pa.Array, times: pa.Array) -> pa.Array:
    """Join a date column and a time column. A time that has its own date is used alone."""
    dates, times = dates.cast(pa.string()), times.cast(pa.string())
    # Programs that store a time of day as a timestamp give it their epoch's date.
    times = pc.replace_substring_regex(times, r"^(1970-01-01|1900-01-01|1899-12-3[01])[T ]", "")
    days = pc.replace_substring_regex(dates, r"[T ]0?0:00(:00(\.0+)?)?Z?$", "")
    is_clock = pc.and_not(matches(times, r"^\d\d?:\d\d"), matches(days, ":"))
    is_whole = matches(
        times,
        r"^\d{9}|^(19|20)\d{6}|^\d+[-/.]\d+[-/.]\d{4}|^\d{4}[-/.]\d+[-/.]\d|[A-Za-z]{3}.*\d{4}",
    )
    joined = pc.binary_join_element_wise(days, times, " ")
    return pc.if_else(is_clock, joined, pc.if_else(is_whole, times, dates))
