"""Times as microseconds since 1970, and back."""

from datetime import UTC, datetime, timedelta

DAY = 86400 * 10**6
"""In microseconds, the unit of times in arrays."""
SALES_HALF_LIVES = (2, 7, 14, 30, 60, 365)
"""In days. Each item's sales are kept decayed at each of these."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def as_micros(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)
