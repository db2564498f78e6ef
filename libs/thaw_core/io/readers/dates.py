"""Parses one date or time, in the formats that programs, people and spreadsheets write."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from dateutil import parser

DateOrder = Literal["dmy", "mdy", "ymd"]

NUMERIC_DATE = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?!\d)")
"""A date such as 01/02/2024, which does not show the order of its day and month."""
_YEAR_FIRST = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d)|(19|20)\d{6}[T ]")
_CLOCK = re.compile(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:,?[ T](\d\d?)(:\d\d[\d:.]*)(?: ?([APap])[Mm])?)?"
)
_WITH_MONTH = re.compile(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")
_ZONE = re.compile(
    r"(?:(?<=\d) ?|(?<=[APap][Mm]) )(?![AP]M\b)(?P<letters>[A-Z]{2,5})(?= \d{4}$|$)"
    r"|[ \[](?P<place>[A-Z]\w+/[\w/+-]+)\]?$"
)
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)
"""A text is parsed with both defaults. If the results differ, part of its date is missing."""
_ZONE_OFFSET_HOURS = {
    **{"UTC": 0, "GMT": 0, "UT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9},
    **{"AKDT": -8, "HST": -10, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AWST": 8},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "SAST": 2, "BRT": -3},
}
"""UTC offsets of the abbreviations with one common meaning. BST, CST and IST have several."""


class UnknownZoneError(Exception):
    """A time has a zone abbreviation whose offset is unknown or ambiguous."""


def read_date(text: str, order: DateOrder | None, zone: tzinfo = UTC) -> datetime | None:
    """Parse a date or time as UTC. Return None if it is incomplete, invalid or ambiguous.

    `order` resolves dates such as 01/02/2024. `zone` applies to a time with no offset, and resolves
    that zone's own abbreviations. Raise UnknownZoneError for any other unclear abbreviation.
    """
    text = " ".join(text[:100].split())
    # JavaScript appends the zone's name in brackets.
    text = re.sub(r" \([A-Za-z ]+\)$", "", text) if text.endswith(")") else text
    named = _ZONE.search(text, text.index(":")) if ":" in text else None
    time = _parse_as_written(text[: named.start()] + text[named.end() :] if named else text, order)
    if time is None:
        return None
    try:
        if time.tzinfo is None:
            time = _apply_named_zone(time, named, zone) if named else time.replace(tzinfo=zone)
        return time.astimezone(UTC)
    except (KeyError, OSError, OverflowError, ValueError):
        return None


def _apply_named_zone(time: datetime, named: re.Match[str], zone: tzinfo) -> datetime:
    if named["place"]:
        return time.replace(tzinfo=ZoneInfo(named["place"]))
    # Some programs write the winter's abbreviation all year, so the other season counts too.
    for other in (time, time.replace(fold=1), *(time + timedelta(days=d) for d in (-182, 182))):
        if zone.tzname(other) == named["letters"]:
            return time.replace(tzinfo=timezone(zone.utcoffset(other) or timedelta()))
    if named["letters"] not in _ZONE_OFFSET_HOURS:
        raise UnknownZoneError(named["letters"])
    return time.replace(tzinfo=timezone(timedelta(hours=_ZONE_OFFSET_HOURS[named["letters"]])))


def _parse_as_written(text: str, order: DateOrder | None) -> datetime | None:
    """Parse a text with no zone name. The result is naive unless the text has an offset."""
    if numeric := NUMERIC_DATE.match(text):
        if order is None or (order == "ymd" and len(numeric[3]) == 4):
            return None
        part = dict(zip(order, map(int, numeric.groups()), strict=True))
        year = part["y"] if part["y"] > 99 else 1970 + (part["y"] - 70) % 100
        text = f"{year}-{part['m']:02}-{part['d']:02}{text[numeric.end() :]}"
    if is_year_first := bool(_YEAR_FIRST.match(text)):
        if re.match(r"\d{4}\D(1[3-9]|[2-9]\d)", text):  # dateutil would swap day and month
            return None
        with suppress(ValueError):  # dateutil takes fifty times as long
            return datetime.fromisoformat(_as_iso(text))
    elif not _WITH_MONTH.search(text) or not (
        # Spreadsheets write 05-Jan-24, day first. In 24 Jan 05 either number could be the year.
        re.search(r"(?<![+\d])\d{4}", text) or re.match(r"\d\d?-\w{3}-\d\d", text)
    ):
        return None
    # dateutil reads GMT+2 as POSIX does, two hours behind.
    text = re.sub(r"(?:GMT|UTC)(?=[+-])", "", text)
    is_day_first = not is_year_first and text[0].isdigit()
    try:
        one, other = (
            parser.parse(text, default=default, dayfirst=is_day_first, tzinfos=_offset)
            for default in _DEFAULTS
        )
    except (ValueError, ArithmeticError):
        return None
    return one if one == other else None


def _as_iso(text: str) -> str:
    """Rewrite 2024/1/31 2:30 PM as 2024-01-31T14:30."""
    if not (found := _CLOCK.match(text)):
        return text
    year, month, day, hour, minutes, meridiem = found.groups()
    if meridiem and int(hour) <= 12:
        hour = int(hour) % 12 + 12 * (meridiem in "Pp")
    rest = text[found.end() :]
    if rest and not minutes:
        raise ValueError("fromisoformat would take any character for the T")
    return f"{year}-{month:0>2}-{day:0>2}T{hour or 0:0>2}{minutes or ''}{rest}"


def _offset(name: str | None, seconds: int | None) -> tzinfo | None:
    if seconds is None and name:
        raise ValueError("dateutil would take it for this machine's zone")
    return None if seconds is None else timezone(timedelta(seconds=seconds))
