"""The user's files as one DataFrame of text, with thaw's column names and values unchecked."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from thaw_core.columns import USUAL_NAMES, match_columns
from thaw_core.errors import InputError
from thaw_core.layouts import LINE_BYTES, Layout
from thaw_core.settings import Columns
from thaw_core.sources import Source
from thaw_core.storage import StoredPath
from thaw_jobs.delta import for_hadoop
from thaw_jobs.staging import staged
from thaw_jobs.values import TEXT_COLUMNS, as_string

BROKEN = "_thaw_broken_line"
GUESSED = "_thaw_is_guessed"


@contextmanager
def blaming(source: Source) -> Iterator[None]:
    """Report Spark's failure to read a file as bad input."""
    try:
        yield
    except Exception as error:
        if "FAILED_READ_FILE" not in str(error):
            raise
        raise InputError(
            f"{source.path} cannot be read to its end: it may be damaged or cut short, or have a "
            "quote that is not closed. Save or fetch it again."
        ) from error


def read_source(
    spark: SparkSession, source: Source, columns: Columns, scratch: StoredPath
) -> DataFrame:
    """All of thaw's columns, null where a file lacks one, and two marks.

    BROKEN is the text of a line that could not be parsed. GUESSED marks the rows of a file whose
    user and item may be either way round.
    """
    names = [*USUAL_NAMES[source.kind], BROKEN]
    schema = ", ".join([*(f"{name} string" for name in names), f"{GUESSED} boolean"])
    parts = [spark.range(0).select(F.from_json(F.lit("{}"), schema).alias("row")).select("row.*")]
    for n, group in enumerate(source.groups):
        rows = _load(spark, group.layout, staged(spark, source, group, scratch / str(n)))
        rows = _named(rows, source, group.layout, columns)
        parts.append(rows.withColumn(GUESSED, F.lit(group.layout.is_guessed)))
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), parts)


def _load(spark: SparkSession, layout: Layout, paths: list[str]) -> DataFrame:
    paths = list(map(for_hadoop, paths))
    if layout.format == "delta":
        return spark.read.format("delta").load(paths[0])
    # Spark reads every path as a glob.
    paths = [re.sub(r"([\[\]{}*?\\])", r"\\\1", path) for path in paths]
    if layout.format == "parquet":
        return spark.read.parquet(*paths)
    if layout.format == "csv":
        return _csv(spark, layout, paths)
    # As strings, so that an id 7 and an id "7" are one, and long ids keep their digits.
    reader = spark.read.options(primitivesAsString=True, columnNameOfCorruptRecord=BROKEN)
    if layout.format == "json":
        return reader.json(paths)
    return reader.json(spark.read.text(paths).rdd.map(lambda row: _literal_as_json(row.value)))


def _csv(spark: SparkSession, layout: Layout, paths: list[str]) -> DataFrame:
    names = [f"c{n}" for n in range(len(layout.header or ()))]
    return spark.read.csv(
        paths,
        StructType([StructField(name, StringType()) for name in [*names, BROKEN]]),
        sep=layout.delimiter,
        lineSep=layout.line_end,
        header=layout.has_header,
        quote='"' if layout.is_quoted else "",
        escape='"',
        multiLine=layout.is_quoted,
        ignoreLeadingWhiteSpace=layout.delimiter != "\t",
        maxCharsPerColumn=LINE_BYTES,
        columnNameOfCorruptRecord=BROKEN,
    )


def _literal_as_json(line: str) -> str:
    try:
        return json.dumps(ast.literal_eval(line))
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        return line


def _named(rows: DataFrame, source: Source, layout: Layout, columns: Columns) -> DataFrame:
    if BROKEN not in rows.columns:
        rows = rows.withColumn(BROKEN, F.lit(None).cast("string"))
    found = [name for name in rows.columns if name != BROKEN]
    if not found:
        raise InputError(f"{source.path} has no readable row: each line must be one JSON object.")
    header = layout.header if layout.header and layout.format == "csv" else found
    # One of Amazon's 2014 categories has no titles at all.
    needed = [n for n in source.needed if (n, layout.format) != ("title", "python")]
    positions = match_columns(source.kind, source.path, header, columns, needed)
    # The user's names may hold dots and backticks, so they never reach an expression.
    numbers = iter(range(len(found)))
    rows = rows.toDF(*(name if name == BROKEN else f"c{next(numbers)}" for name in rows.columns))
    values = (as_string(rows, f"c{i}", name).alias(name) for name, i in positions.items())
    rows = rows.select(*values, BROKEN)
    if layout.format != "csv":
        return rows
    _require_closed_quotes(rows, source, layout.delimiter)
    # Files that were joined end to end repeat their header.
    is_header = [F.col(name).endswith(header[i].strip()) for name, i in positions.items()]
    return rows.where(~F.coalesce(reduce(Column.__and__, is_header), F.lit(False)))


def _require_closed_quotes(rows: DataFrame, source: Source, delimiter: str) -> None:
    """A stray quote makes one value of all the lines up to the next quote."""

    def is_runaway(name: str) -> Column:
        # In text a line break may be meant, but not one before something that looks like a row.
        row = rf"\n[^\n\s{re.escape(delimiter)}]+{re.escape(delimiter)}[^ ]"
        return F.col(name).rlike(row if name in (*TEXT_COLUMNS, BROKEN) else r"\S\s*\n\s*\S")

    runaway = F.coalesce(*(F.when(is_runaway(name), F.col(name)) for name in rows.columns))
    if value := rows.select(F.substring(runaway, 1, 80).alias("value")).dropna().first():
        raise InputError(
            f"{source.path} has a quote that is not closed, so that {value[0]!r} runs over several "
            'rows: close it, and write a quote inside a value as "".'
        )
