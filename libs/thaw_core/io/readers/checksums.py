"""What changes when an input's content does, and only then."""

import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from pyarrow import fs

from thaw_core.data.hashing import digest
from thaw_core.io import tables
from thaw_core.io.files import replacing
from thaw_core.io.storage import StoredPath

CACHED_FROM_BYTES = 2**25
"""Less is hashed in a tenth of a second."""
SETTLED_SECONDS = 2
"""A file that changed more lately could change again within the same tick of its clock."""


def of_delta(location: StoredPath) -> list[str]:
    """Give the table's id, and its last version that is more than upkeep."""
    table = tables.open_table(location.text)
    return [str(table.metadata().id), str(tables.last_write(table).get("version", table.version()))]


def of_files(location: StoredPath, files: list[fs.FileInfo], cache: Path | None) -> list[str]:
    """Give a checksum for each file: the store's own, or a hash of a local file's content.

    Hashes are kept in `cache` under the inode's change time, which no program can set back.
    """
    if not isinstance(location.input_system, fs.LocalFileSystem):
        with ThreadPoolExecutor(tables.REQUESTS_AT_ONCE) as pool:
            return list(pool.map(partial(_tag, location), files))
    if cache is None or sum(file.size for file in files) < CACHED_FROM_BYTES:
        return [_hash(Path(file.path)) for file in files]
    store, known, kept, hashes = cache / f"{digest(location.text)}.json", {}, {}, []
    with suppress(OSError, ValueError):
        known = json.loads(store.read_text())
    for path in (Path(file.path) for file in files):
        stat, now = path.stat(), time.time()
        key = f"{path} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        hashes.append(known.get(key) or _hash(path))
        if now - stat.st_ctime > SETTLED_SECONDS:
            kept[key] = hashes[-1]
    if kept != known:
        with suppress(OSError):  # a home that is read-only costs time alone
            cache.mkdir(parents=True, exist_ok=True)
            with replacing(store) as draft:
                draft.write_text(json.dumps(kept))
    return hashes


def file_stats(location: StoredPath) -> list[str]:
    """Return each file's name, size and modification time, or a local Delta table's version.

    It identifies a local pretrained model. thaw 0.3 also identified its inputs in this way.
    """
    if not location.is_remote and (head := tables.head(location.text)):
        return [head.table_id, str(head.version)]
    return [f"{file.base_name} {file.size} {file.mtime_ns}" for file in location.files]


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _tag(location: StoredPath, file: fs.FileInfo) -> str:
    with location.open_seekable(file.path) as stream:
        found = {name.lower(): value for name, value in stream.metadata().items()}
    tag = found.get("etag")
    return tag.decode().strip('"') if tag else f"{file.base_name}-{file.size}-{file.mtime_ns}"
