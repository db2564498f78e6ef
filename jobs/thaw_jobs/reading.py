"""The user's files as DataFrames with thaw's column names, and values as yet unchecked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from thaw_core.errors import InputError
from thaw_core.settings import Columns
from thaw_core.sources import Source, match_columns

BROKEN = "_thaw_broken_line"


@contextmanager
def blaming(source: Source) -> Iterator[None]:
    """Report Spark's failure to read a file as bad input."""
    try:
        yield
    except Exception as error:
        if "FAILED_READ_FILE" not in str(error):
            raise
        raise InputError(
            f"{source.path} cannot be read to its end, so it may be damaged or cut short: "
            "save or fetch it again."
        ) from error


def read_source(spark: SparkSession, source: Source, columns: Columns) -> DataFrame:
    """thaw's columns, and BROKEN: the text of a line that could not be parsed, else null."""
    # Spark reads every path as a glob.
    path = re.sub(r"([\[\]{}*?\\])", r"\\\1", source.path)
    if source.format in ("csv", "json"):
        _require_utf8(spark, path, source)
    if source.format == "csv":
        rows = _csv(spark, path, source.delimiter)
    elif source.format == "json":
        rows = _json(spark, path)
    else:
        rows = spark.read.format(source.format).load(
            path if source.format == "parquet" else source.path
        )
    if BROKEN not in rows.columns:
        rows = rows.withColumn(BROKEN, F.lit(None).cast("string"))
    header = [name for name in rows.columns if name != BROKEN]
    if not header:
        raise InputError(f"{source.path} has no readable row: each line must be one JSON object.")
    positions = match_columns(source, header, columns)
    # The user's names may hold dots and backticks, so they never reach an expression.
    numbers = iter(range(len(header)))
    rows = rows.toDF(*(name if name == BROKEN else f"c{next(numbers)}" for name in rows.columns))
    rows = rows.select(*(F.col(f"c{i}").alias(name) for name, i in positions.items()), BROKEN)
    if source.format == "csv":
        _require_closed_quotes(rows, source)
    return rows


def _require_utf8(spark: SparkSession, path: str, source: Source) -> None:
    """Spark would read other bytes as U+FFFD, and so merge ids that differ."""
    lines = spark.read.text(path).where(~F.is_valid_utf8("value"))
    if line := lines.select(F.substring(F.make_valid_utf8("value"), 1, 80)).first():
        raise InputError(f"{source.path} is not UTF-8, as in {line[0]!r}: save it as UTF-8.")


def _require_closed_quotes(rows: DataFrame, source: Source) -> None:
    """A stray quote makes one value of all the lines up to the next quote."""

    def is_runaway(name: str) -> Column:
        # In text a line break may be meant, but not one before something that looks like a row.
        row = rf"\n[^\n\s{re.escape(source.delimiter)}]+{re.escape(source.delimiter)}[^ ]"
        return F.col(name).rlike(
            row if name in ("title", "categories", BROKEN) else r"\S\s*\n\s*\S"
        )

    runaway = F.coalesce(*(F.when(is_runaway(name), F.col(name)) for name in rows.columns))
    if value := rows.select(F.substring(runaway, 1, 80).alias("value")).dropna().first():
        raise InputError(
            f"{source.path} has a quote that is not closed, so that {value[0]!r} runs over several "
            'rows: close it, and write a quote inside a value as "".'
        )


def _csv(spark: SparkSession, path: str, delimiter: str) -> DataFrame:
    reader = spark.read.options(
        header=True,
        sep=delimiter,
        escape='"',
        multiLine=True,
        columnNameOfCorruptRecord=BROKEN,
    )
    names = reader.csv(path).columns
    schema = StructType([StructField(name, StringType()) for name in [*names, BROKEN]])
    return reader.schema(schema).csv(path)


def _json(spark: SparkSession, path: str) -> DataFrame:
    # As strings, so that an id 7 and an id "7" are one, and long ids keep their digits.
    return spark.read.options(primitivesAsString=True, columnNameOfCorruptRecord=BROKEN).json(path)
