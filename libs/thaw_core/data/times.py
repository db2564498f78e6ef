"""Times as microseconds since 1970, and back."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def as_micros(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)
