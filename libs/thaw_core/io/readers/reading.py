"""Parses a source into Parquet files. Its splits are independent, so any engine can map them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from thaw_core.data import attributes
from thaw_core.errors import InputError
from thaw_core.io.layouts import Layout
from thaw_core.io.readers import attribute_cells, folders, json_files, typed_files, validation
from thaw_core.io.readers.batches import RawBatch
from thaw_core.io.readers.columns import LOG_TEXTS
from thaw_core.io.readers.csv_files import CsvReader
from thaw_core.io.readers.lines import read_lines
from thaw_core.io.readers.rows import SCHEMAS, ReadRules, ReadStats, RowParser
from thaw_core.io.sources import SETTING_PREFIX, FileGroup, Source, as_input_error
from thaw_core.io.storage import StoredPath

SPLIT_BYTES = 2**26
"""A larger Parquet file is read in splits of about this size."""


@dataclass(frozen=True)
class InputSplit:
    """The unit of parallel reading: a file, some row groups of one, or a whole Delta table."""

    layout: Layout
    location: str
    path: str
    partitions: dict[str, str | None] = field(default_factory=dict)
    row_groups: list[int] | None = None
    copy: int = 0
    """How many earlier files have the same content."""


ReadJob = tuple[int, InputSplit]
"""A split, and the number of the Parquet file that it is written to."""
ReadResult = ReadStats | InputError
Mapper = Callable[[Callable[[ReadJob], ReadResult], list[ReadJob]], Iterable[ReadResult]]


def read_source(
    source: Source, rules: ReadRules, folder: StoredPath, mapper: Mapper = map
) -> tuple[ReadStats, ReadRules]:
    """Parse every row of a source into Parquet files in `folder`, replacing what is there.

    `mapper` runs the jobs. Return the statistics, and `rules` updated with what the data showed
    about its times. A split is read again if other splits change how its times must be parsed.
    Raise InputError if a file is refused.
    """
    folder.remove_folder()
    jobs, job_stats = list(enumerate(_plan_splits(source))), dict[int, ReadStats]()
    if not jobs:
        (folder / "none.parquet").write_parquet(SCHEMAS[source.kind].empty_table())
    # Each job gets a copy of the source, and needs none of its long lists.
    light_source = source.model_copy(update={"groups": [], "state": []})

    def read(selected: list[ReadJob], rules: ReadRules) -> ReadStats:
        found = (
            mapper(partial(_read_split, light_source, rules, folder), selected) if selected else []
        )
        for (number, _), result in zip(selected, found, strict=True):
            if isinstance(result, InputError):
                raise result
            job_stats[number] = result
        total = ReadStats()
        for result in job_stats.values():
            total.add(result)
        return total

    # The first pass ignores an earlier log's date order, which applies only if this log shows none.
    time_stats = read(jobs, replace(rules, times=replace(rules.times, order=None))).times
    column = "timestamp" if source.kind == "interactions" else "launched_at"
    times = time_stats.resolve_rules(source.path, column, rules.settings, rules.times)
    is_now_real = times.has_real_times and not rules.times.has_real_times
    to_reread = [
        (number, split)
        for number, split in jobs
        if (times.order and job_stats[number].times.unordered)
        or (is_now_real and job_stats[number].times.has_small_numbers)
    ]
    resolved = replace(rules, times=times)
    return read(to_reread, resolved), resolved


def _plan_splits(source: Source) -> Iterator[InputSplit]:
    copies = Counter[tuple[object, ...]]()
    for group in source.groups:
        with as_input_error(group.location):
            if group.layout.format == "delta":
                yield from _delta_splits(group)
            for path, checksum in zip(group.files, group.checksums, strict=True):
                partitions = folders.partitions_of(path)
                content = checksum, *partitions.items()
                whole = InputSplit(
                    group.layout, group.location, path, partitions, copy=copies[content]
                )
                copies[content] += 1
                yield from _split_parquet(whole) if group.layout.format == "parquet" else [whole]


def _delta_splits(group: FileGroup) -> Iterator[InputSplit]:
    files = typed_files.delta_files(StoredPath(group.location))
    if files is None:
        yield InputSplit(group.layout, group.location, group.location)
    for path, partitions in (files or {}).items():
        yield InputSplit(group.layout, group.location, path, partitions)


def _split_parquet(whole: InputSplit) -> list[InputSplit]:
    with StoredPath(whole.location).open_seekable(whole.path) as file:
        if (count := -(-file.size() // SPLIT_BYTES)) < 2:
            return [whole]
        groups = list(range(pq.read_metadata(file).num_row_groups))
    step = -(-len(groups) // count)
    return [replace(whole, row_groups=groups[n : n + step]) for n in groups[::step]]


def _read_split(source: Source, rules: ReadRules, folder: StoredPath, job: ReadJob) -> ReadResult:
    """Parse one split. An InputError is returned, since Spark would retry and wrap a raised one."""
    number, split = job
    parser = RowParser(source.kind, split.path, rules)
    try:
        with (
            (folder / f"{number:06}.parquet").drafted() as draft,
            pq.ParquetWriter(draft, SCHEMAS[source.kind]) as writer,
        ):
            for batch in _read_batches(source, rules, split):
                rows = parser.parse(batch, copy=split.copy, is_guessed=split.layout.is_guessed)
                writer.write_table(rows)
                validation.require_mostly_valid(parser.stats, split.path, rules.settings)
    except InputError as error:
        return InputError(str(error))
    return parser.stats


def _read_batches(source: Source, rules: ReadRules, split: InputSplit) -> Iterator[RawBatch]:
    """Read a split with the reader for its format, and add its partition values as columns."""
    layout, location, settings = split.layout, StoredPath(split.location), rules.settings

    def match(header: Iterable[str]) -> dict[str, str]:
        found = source.match(settings, layout, split.path, list(header))
        if layout.is_guessed and rules.is_item_first:
            found |= {"user_id": found["item_id"], "item_id": found["user_id"]}
        unused = LOG_TEXTS if source.kind == "interactions" and not rules.reads_texts else ()
        return {column: name for column, name in found.items() if column not in unused}

    def choose(names: Iterable[str], found: dict[str, str]) -> list[str]:
        if source.kind == "interactions" and not rules.reads_texts:
            return []
        return attribute_cells.choose(source.kind, names, found, settings)

    header = layout.header or ()
    columns = match(header)
    in_path = {
        name: pa.scalar(value, pa.string())
        for name, value in split.partitions.items()
        if name not in header or layout.format == "delta"
    }
    constants = {column: in_path[name] for column, name in columns.items() if name in in_path}
    stored = {column: name for column, name in columns.items() if column not in constants}
    others = choose((name for name in header if name not in in_path), columns)
    with as_input_error(split.path):
        if layout.format == "csv":
            setting = f"{SETTING_PREFIX[source.kind]}_quoting"
            reader = CsvReader(
                split.path, layout, stored, others, getattr(settings, setting), setting
            )
            batches = reader.batches(read_lines(location, split.path))
        elif layout.format in ("json", "python"):
            lines = read_lines(location, split.path)
            batches = json_files.read_batches(split.path, layout, lines, match, choose)
        elif split.path == split.location and layout.format == "delta":
            batches = typed_files.read_delta(location, stored, others)
        else:
            batches = typed_files.read_parquet(
                location, split.path, stored, others, split.row_groups
            )
        for batch in batches:
            for column, value in constants.items():
                batch.columns[column] = pa.repeat(value, len(batch))
            if names := choose(in_path, columns):
                cells = {name: pa.repeat(in_path[name], len(batch)) for name in names}
                defaults = attributes.from_columns(cells, len(batch))
                batch.attributes = attributes.fill(batch.attributes, defaults, str)
            yield batch
