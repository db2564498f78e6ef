"""A column of text as UTC times. What the column leaves open, a setting has to settle."""

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from thaw_core.dates import NUMERIC_DATE, Order, read_date
from thaw_core.errors import InputError
from thaw_core.schemas import TIME
from thaw_core.settings import Ingest
from thaw_core.sources import Source

AMBIGUOUS = "ambiguous date"
TIME_READ, IS_AMBIGUOUS = "_thaw_time", "_thaw_is_ambiguous"
_NUMBER = "_thaw_number"
_ISO = r"^\d{4}[-/]\d{1,2}[-/]\d{1,2}([T ].*)?$"
_SPREADSHEET_DAYS = (25569, 55000)
"""The numbers that a spreadsheet gives to the days from 1970 to 2050."""


def with_times(rows: DataFrame, name: str, source: Source, settings: Ingest) -> DataFrame:
    """Add TIME_READ, null where unreadable, and IS_AMBIGUOUS if that is for want of a date order.

    Each step is a column, since Spark computes an expression anew in every branch that uses it.
    """
    text, number, time = F.col(name), F.col(_NUMBER), F.col(TIME_READ)
    rows = rows.withColumn(_NUMBER, _number(text))
    rows = rows.withColumn(TIME_READ, _common(text, number, settings.time_unit))
    first, second, year = (F.regexp_extract(text, NUMERIC_DATE, n) for n in (1, 2, 3))
    has_year = F.length(year) == 4
    found = rows.agg(
        F.count_if(text.isNotNull() & time.isNull()).alias("others"),
        F.bool_or(has_year & (first.try_cast("int") > 12)).alias("dmy"),
        F.bool_or(has_year & (second.try_cast("int") > 12)).alias("mdy"),
        F.min(number).alias("least"),
        F.max(number).alias("most"),
    ).collect()[0]
    low, high = _SPREADSHEET_DAYS
    if not settings.time_unit and found.least and low < found.least <= found.most < high:
        raise InputError(
            f"The times in {source.path}, such as {found.most:.0f}, may be a spreadsheet's day "
            "numbers or seconds: set ingest.time_unit to days or to s."
        )
    order: Order | None = settings.date_order
    if order is None and found.dmy != found.mdy:
        order = "dmy" if found.dmy else "mdy"
    is_ambiguous = (year != "") & (F.lit(not order) | (~has_year & F.lit(not settings.date_order)))
    if found.others:

        def spelled(texts: pa.Array) -> pa.Array:
            return pa.array([t and read_date(t, order) for t in texts.to_pylist()], TIME)

        rest = F.when(time.isNull() & ~is_ambiguous, text)
        read = F.arrow_udf(spelled, "timestamp")(rest)  # type: ignore[call-overload]
        rows = rows.withColumn(TIME_READ, F.coalesce(time, read))
    plausible = F.when(F.year(time).between(1900, 2200), time)
    return rows.withColumns({TIME_READ: plausible, IS_AMBIGUOUS: is_ambiguous})


def _number(text: Column) -> Column:
    # 1.40007E+09 is what a spreadsheet leaves of a time: its last digits are gone.
    return F.when(~text.rlike(r"^\d(\.\d{0,8})?[eE]"), text.try_cast("decimal(28,6)"))


def _common(text: Column, number: Column, unit: str | None) -> Column:
    """ISO 8601 and Unix time. Unless it is given, a number's size tells its unit."""
    micros = {
        "s": number * 10**6,
        "ms": number * 10**3,
        "us": number,
        "ns": F.floor(number / 10**3),
        "days": F.round((number - _SPREADSHEET_DAYS[0]) * 86400) * 10**6,
    }
    size = F.abs(number)
    by_size = (
        F.when(size < 10**11, micros["s"])
        .when(size < 10**14, micros["ms"])
        .when(size < 10**17, micros["us"])
        .otherwise(micros["ns"])
    )
    # 20140131 is a date, as is 20140131235959, rather than a moment in 1970.
    compact = [
        F.when(
            text.rlike(rf"^(19|20)\d{{{len(form) - 2}}}$"), F.try_to_timestamp(text, F.lit(form))
        )
        for form in (() if unit else ("yyyyMMdd", "yyyyMMddHHmmss"))
    ]
    return F.coalesce(
        *compact,
        F.timestamp_micros((micros[unit] if unit else by_size).try_cast("long")),
        F.when(text.rlike(_ISO), F.try_to_timestamp(F.translate(text, "/", "-"))),
    )
