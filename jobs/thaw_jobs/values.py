"""Ids, times and text, from whatever type a file holds them in. Null means unusable."""

import html
import re

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

TEXT_LENGTH = 1000
_TAG = re.compile(
    r"</?(?:a|b|br|div|em|font|i|li|p|span|strong|sub|sup|u|ul)(?:\s[^<>]*|/)?>", re.I
)
_ISO = r"^\d{4}[-/]\d{1,2}[-/]\d{1,2}([T ].*)?$"


def as_id(rows: DataFrame, name: str) -> Column:
    column = F.col(name)
    if isinstance(rows.schema[name].dataType, T.FloatType | T.DoubleType):
        # pandas stores a column of integers with a gap as floats, exact up to this size.
        exact = 2**24 if isinstance(rows.schema[name].dataType, T.FloatType) else 2**53
        column = F.when((F.abs(column) < exact) & (column % 1 == 0), column.cast("long"))
    return F.nullif(F.trim(column.cast("string")), F.lit(""))


def as_time(rows: DataFrame, name: str) -> Column:
    """A UTC timestamp. The size of a number tells seconds from milli-, micro- and nanoseconds."""
    if isinstance(rows.schema[name].dataType, T.TimestampType | T.TimestampNTZType | T.DateType):
        return F.col(name).cast("timestamp")
    text = F.trim(F.col(name).cast("string"))
    number = text.try_cast("decimal(28,6)")
    if isinstance(rows.schema[name].dataType, T.StringType):
        # 1.40007E+09 is what a spreadsheet leaves of a time: its last digits are gone.
        number = F.when(~text.rlike("[eE]"), number)
    size = F.abs(number)
    micros = (
        F.when(size < 10**11, number * 10**6)
        .when(size < 10**14, number * 10**3)
        .when(size < 10**17, number)
        .otherwise(F.floor(number / 10**3))
    )
    spelled = F.when(text.rlike(_ISO), F.try_to_timestamp(F.translate(text, "/", "-")))
    time = F.coalesce(
        # 20140131 is a date, as is 20140131235959, rather than a moment in 1970.
        F.when(text.rlike(r"^(19|20)\d{6}$"), F.try_to_timestamp(text, F.lit("yyyyMMdd"))),
        F.when(text.rlike(r"^(19|20)\d{12}$"), F.try_to_timestamp(text, F.lit("yyyyMMddHHmmss"))),
        F.timestamp_micros(micros.try_cast("long")),
        spelled,
    )
    return F.when(F.year(time).between(1900, 2200), time)


def as_text(rows: DataFrame, name: str) -> Column:
    """One line of text. Lists, and lists of lists, are joined."""
    column, kind = F.col(name), rows.schema[name].dataType
    while isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.ArrayType):
        column, kind = F.flatten(column), kind.elementType
    if isinstance(kind, T.ArrayType):
        column = F.array_join(column.cast("array<string>"), ", ")
    cleaned = F.arrow_udf(_clean_all, "string")  # type: ignore[call-overload]
    return cleaned(F.substring(column.cast("string"), 1, TEXT_LENGTH))


def _clean_all(texts: pa.Array) -> pa.Array:
    return pa.array([(text and _clean(text)) or None for text in texts.to_pylist()], pa.string())


def _clean(text: str) -> str:
    # Entities need their semicolon, or "Salt&notes" would lose its "&not".
    text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
    return " ".join(_TAG.sub(" ", text).split())
