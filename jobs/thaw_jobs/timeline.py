"""The span of a log that is a DataFrame."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from pyspark.sql import DataFrame
from pyspark.sql import functions as F


@dataclass(frozen=True)
class Span:
    """When a log's events are, in microseconds."""

    count: int
    first: int
    last: int
    """The log's end. An event that is dated in the future has a wrong clock, and is left out."""
    very_last: int
    future: int
    """How many events are dated in the future."""

    @classmethod
    def of(cls, events: DataFrame, now: datetime) -> Self:
        micros, is_future = F.unix_micros("timestamp"), F.col("timestamp") > now
        count, first, last, very_last, future = events.agg(
            F.count("*"),
            F.min(micros),
            F.max(F.when(~is_future, micros)),
            F.max(micros),
            F.count_if(is_future),
        ).collect()[0]
        if 2 * future > count:  # then it is the log that is set in the future
            last, future = very_last, 0
        return cls(count, first, last, very_last, future)
