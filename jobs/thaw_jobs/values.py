"""Ids, text and flags, from whatever type a file holds them in. Null means unusable."""

import ast
import html
import re
from unicodedata import normalize

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

TEXT_COLUMNS = ("title", "categories", "brand", "description")
TEXT_LENGTH = 1000
ID_LENGTH = 512
_TAG = re.compile(
    r"</?(?:a|b|br|div|em|font|h[1-6]|hr|i|img|li|ol|p|small|span|strong|sub|sup|t[dhr]|table|u|ul)"
    r"(?:\s[^<>]*|/)?>",
    re.I,
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_YES = ("true", "t", "yes", "y", "available", "instock", "active")
_NO = ("false", "f", "no", "n", "unavailable", "outofstock", "soldout", "inactive", "discontinued")


def as_string(rows: DataFrame, name: str, meaning: str) -> Column:
    """A column of any type as trimmed text. Lists, and lists of lists, are joined."""
    column, kind = F.col(name), rows.schema[name].dataType
    while isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.ArrayType):
        column, kind = F.flatten(column), kind.elementType
    if isinstance(kind, T.ArrayType):
        column = F.array_join(column.cast("array<string>"), ", ")
    elif isinstance(kind, T.FloatType | T.DoubleType) and meaning.endswith("_id"):
        # pandas stores a column of integers with a gap as floats, exact up to this size.
        exact = 2**24 if isinstance(kind, T.FloatType) else 2**53
        column = F.when((F.abs(column) < exact) & (column % 1 == 0), column.cast("long"))
    elif isinstance(kind, T.FloatType | T.DoubleType):
        column = column.try_cast("decimal(28,6)")
    return F.nullif(F.btrim(column.cast("string"), F.lit(" \t\r\n\xa0\ufeff")), F.lit(""))


def as_number(name: str) -> Column:
    return F.translate(name, ",", ".").try_cast("double")


def as_flag(name: str) -> Column:
    """Yes or no, in words or as a count of stock."""
    word = F.regexp_replace(F.lower(name), r"[\W_]", "")
    return (
        F.when(word.isin(*_YES), True).when(word.isin(*_NO), False).otherwise(as_number(name) > 0)
    )


def as_picture(name: str) -> Column:
    """The first web address of a value or of a list, or else a picture's file name."""
    start = F.substring(name, 1, 2 * TEXT_LENGTH)
    address = F.regexp_substr(start, F.lit(r"""https?://[^\s"'<>|]*[^\s"'<>|,;}\]]"""))
    return F.coalesce(address, F.when(start.rlike(r"(?i)\.(avif|gif|jpe?g|png|webp)$"), start))


def as_text(name: str) -> Column:
    """One line of plain text."""
    cleaned = F.arrow_udf(_clean_all, "string")  # type: ignore[call-overload]
    return cleaned(F.substring(name, 1, TEXT_LENGTH))


def _clean_all(texts: pa.Array) -> pa.Array:
    return pa.array([(text and _clean(text)) or None for text in texts.to_pylist()], pa.string())


def _clean(text: str) -> str:
    # Entities need their semicolon, or "Salt&notes" would lose its "&not".
    text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), _unlisted(text))
    return " ".join(_CONTROL.sub(" ", _TAG.sub(" ", normalize("NFC", text))).split())


def _unlisted(text: str) -> str:
    """A list that was saved as text, such as ["a", "b"], is joined as any other list is."""
    if not re.fullmatch(r"""\[+(['"].*)?\]""", text, re.DOTALL):
        return text
    try:
        values = ast.literal_eval(text)
    except (SyntaxError, TypeError, ValueError):
        return text
    flat = [part for value in values for part in (value if isinstance(value, list) else [value])]
    return ", ".join(map(str, flat)).encode(errors="replace").decode()
