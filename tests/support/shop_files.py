"""Input files that a test writes, and their rows as thaw reads them with no engine."""

import gzip
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from thaw_core.io.readers import validation
from thaw_core.io.readers.reading import read_source
from thaw_core.io.readers.rows import ReadRules
from thaw_core.io.sources import describe
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Events, Ingest

HEADER = "user_id,item_id,timestamp\n"


def write(path, content):
    """Text, bytes, or the columns of a Parquet file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
        return path
    content = content if isinstance(content, bytes) else content.encode()
    path.write_bytes(gzip.compress(content, 6) if path.suffix == ".gz" else content)
    return path


def json_lines(names, rows):
    return "".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)


def read(given, *columns, kind="interactions", events=None, **settings):
    """Each row in file order: its one column, or a tuple of these columns."""
    chosen = Ingest(**settings)
    source = describe(kind, given, chosen)
    with TemporaryDirectory() as folder:
        rules = ReadRules(chosen, Events(**events or {}), reads_texts=True)
        found, _ = read_source(source, rules, StoredPath(folder))
        validation.require_usable(found, source, chosen)
        parts = [pq.read_table(part) for part in sorted(Path(folder).iterdir())]
    rows = [tuple(row[name] for name in columns) for part in parts for row in part.to_pylist()]
    return rows if len(columns) > 1 else [row[0] for row in rows]


def read_items(given, *columns, **settings):
    return read(given, *columns, kind="items", **settings)
