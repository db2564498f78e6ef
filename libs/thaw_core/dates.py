"""Dates as people and spreadsheets write them. ISO 8601 and Unix time never come here."""

import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Literal

from dateutil import parser, tz

Order = Literal["dmy", "mdy", "ymd"]

NUMERIC_DATE = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?!\d)"
"""Three numbers, whose order the text does not tell."""
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d)|(19|20)\d{6}T"
_WITH_MONTH = r"(?i).*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)


@lru_cache(2**16)
def read_date(text: str, order: Order | None) -> datetime | None:
    """A UTC time, or None unless the text gives a whole date that can be read just one way."""
    text = " ".join(text[:80].split())
    if numeric := re.match(NUMERIC_DATE, text):
        if order is None or (order == "ymd" and len(numeric[3]) == 4):
            return None
        part = dict(zip(order, map(int, numeric.groups()), strict=True))
        year = part["y"] if part["y"] > 99 else 1970 + (part["y"] - 70) % 100
        text = f"{year}-{part['m']:02}-{part['d']:02}{text[numeric.end() :]}"
        if part["m"] > 12:
            return None
    elif re.match(_WITH_MONTH, text):
        # 05-Jan-24 is a spreadsheet's, and day first. In 24 Jan 05 either could be the year.
        if not re.search(r"(?<![+\d])\d{4}", text) and not re.match(r"\d\d?-\w{3}-\d\d", text):
            return None
    elif not re.match(_YEAR_FIRST, text):
        return None
    # dateutil reads GMT+2 as POSIX does, two hours behind.
    text = re.sub(r"(?:GMT|UTC)(?=[+-])", "", text)
    is_day_first = not re.match(_YEAR_FIRST, text) and bool(re.match(r"\d", text))
    try:
        one, other = (
            parser.parse(text, default=default, dayfirst=is_day_first, tzinfos=_zone)
            for default in _DEFAULTS
        )
    except (ValueError, OverflowError):
        return None
    return one.astimezone(UTC) if one == other else None


def _zone(name: str | None, offset: int | None) -> tzinfo:
    if name and offset is None:
        raise ValueError("an abbreviation such as IST stands for several zones")
    return tz.tzoffset(None, offset or 0)
