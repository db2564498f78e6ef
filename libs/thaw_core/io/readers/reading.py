"""A source as Parquet parts of checked rows. Pieces are read apart, so any engine can map them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from thaw_core.errors import InputError
from thaw_core.io.layouts import Layout
from thaw_core.io.readers import folders, json_files, refusals, typed_files
from thaw_core.io.readers.batches import Batch
from thaw_core.io.readers.columns import LOG_TEXTS
from thaw_core.io.readers.csv_files import CsvReader
from thaw_core.io.readers.lines import read_lines
from thaw_core.io.readers.rows import SCHEMAS, Findings, RowChecker, Rules
from thaw_core.io.sources import SETTING_PREFIX, Group, Source, blaming
from thaw_core.io.storage import StoredPath

PIECE_BYTES = 2**26
"""A larger Parquet file is read in pieces of about this size."""


@dataclass(frozen=True)
class Piece:
    """A file, some row groups of one, or a whole Delta table."""

    layout: Layout
    location: str
    path: str
    partitions: dict[str, str | None] = field(default_factory=dict)
    row_groups: list[int] | None = None
    copy: int = 0
    """How many earlier files have the same content."""


Job = tuple[int, Piece]
Outcome = Findings | InputError
Mapper = Callable[[Callable[[Job], Outcome], list[Job]], Iterable[Outcome]]


def read_source(
    source: Source, rules: Rules, folder: StoredPath, mapper: Mapper = map
) -> tuple[Findings, Rules]:
    """Write every row to `folder`. Give the findings, and the rules that they settle.

    A piece is read again if other pieces show that its times mean something else.
    """
    folder.remove_folder()
    jobs, outcomes = list(enumerate(_pieces(source))), dict[int, Findings]()
    if not jobs:
        (folder / "none.parquet").write_parquet(SCHEMAS[source.kind].empty_table())
    bare = source.model_copy(update={"groups": [], "state": []})

    def read(some: list[Job], rules: Rules) -> Findings:
        found = mapper(partial(_read_piece, bare, rules, folder), some) if some else []
        for (number, _), outcome in zip(some, found, strict=True):
            if isinstance(outcome, InputError):
                raise outcome
            outcomes[number] = outcome
        total = Findings()
        for outcome in outcomes.values():
            total.add(outcome)
        return total

    # An earlier log's date order holds only if this one shows none of its own.
    shown = read(jobs, replace(rules, times=replace(rules.times, order=None))).times
    column = "timestamp" if source.kind == "interactions" else "launched_at"
    times = shown.rules(source.path, column, rules.settings, rules.times)
    is_now_real = times.has_real_times and not rules.times.has_real_times
    again = [
        (number, piece)
        for number, piece in jobs
        if (times.order and outcomes[number].times.unordered)
        or (is_now_real and outcomes[number].times.has_small_numbers)
    ]
    settled = replace(rules, times=times)
    return read(again, settled), settled


def _pieces(source: Source) -> Iterator[Piece]:
    copies = Counter[tuple[object, ...]]()
    for group in source.groups:
        with blaming(group.location):
            if group.layout.format == "delta":
                yield from _delta_pieces(group)
            for path, checksum in zip(group.files, group.checksums, strict=True):
                partitions = folders.partitions_of(path)
                content = checksum, *partitions.items()
                whole = Piece(group.layout, group.location, path, partitions, copy=copies[content])
                copies[content] += 1
                yield from _split(whole) if group.layout.format == "parquet" else [whole]


def _delta_pieces(group: Group) -> Iterator[Piece]:
    files = typed_files.delta_files(StoredPath(group.location))
    if files is None:
        yield Piece(group.layout, group.location, group.location)
    for path, partitions in (files or {}).items():
        yield Piece(group.layout, group.location, path, partitions)


def _split(whole: Piece) -> list[Piece]:
    with StoredPath(whole.location).open_seekable(whole.path) as file:
        if (count := -(-file.size() // PIECE_BYTES)) < 2:
            return [whole]
        groups = list(range(pq.read_metadata(file).num_row_groups))
    step = -(-len(groups) // count)
    return [replace(whole, row_groups=groups[n : n + step]) for n in groups[::step]]


def _read_piece(source: Source, rules: Rules, folder: StoredPath, job: Job) -> Outcome:
    """A refusal is returned, since an engine would retry an error and then wrap it."""
    number, piece = job
    checker = RowChecker(source.kind, piece.path, rules)
    try:
        with (
            (folder / f"{number:06}.parquet").drafted() as draft,
            pq.ParquetWriter(draft, SCHEMAS[source.kind]) as writer,
        ):
            for batch in _batches(source, rules, piece):
                rows = checker.check(batch, copy=piece.copy, is_guessed=piece.layout.is_guessed)
                writer.write_table(rows)
                refusals.require_some_sense(checker.findings, piece.path, rules.settings)
    except InputError as refusal:
        return InputError(str(refusal))
    return checker.findings


def _batches(source: Source, rules: Rules, piece: Piece) -> Iterator[Batch]:
    layout, location, settings = piece.layout, StoredPath(piece.location), rules.settings

    def match(header: Iterable[str]) -> dict[str, str]:
        found = source.match(settings, layout, piece.path, list(header))
        if layout.is_guessed and rules.is_item_first:
            found |= {"user_id": found["item_id"], "item_id": found["user_id"]}
        unused = LOG_TEXTS if source.kind == "interactions" and not rules.reads_texts else ()
        return {column: name for column, name in found.items() if column not in unused}

    header = layout.header or ()
    columns = match(header)
    constants = {
        column: piece.partitions[name]
        for column, name in columns.items()
        if name in piece.partitions and (name not in header or layout.format == "delta")
    }
    stored = {column: name for column, name in columns.items() if column not in constants}
    with blaming(piece.path):
        if layout.format == "csv":
            setting = f"{SETTING_PREFIX[source.kind]}_quoting"
            reader = CsvReader(piece.path, layout, stored, getattr(settings, setting), setting)
            batches = reader.batches(read_lines(location, piece.path))
        elif layout.format in ("json", "python"):
            lines = read_lines(location, piece.path)
            batches = json_files.read_batches(piece.path, layout, lines, match)
        elif piece.path == piece.location and layout.format == "delta":
            batches = typed_files.read_delta(location, stored)
        else:
            batches = typed_files.read_parquet(location, piece.path, stored, piece.row_groups)
        for batch in batches:
            for column, value in constants.items():
                batch.columns[column] = pa.repeat(pa.scalar(value, pa.string()), len(batch))
            yield batch
