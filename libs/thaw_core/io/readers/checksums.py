"""Checksums of the input, which change when its content does and not when it is only touched."""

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
"""Smaller input is hashed in a tenth of a second, so its hashes are not cached."""
MIN_AGE_SECONDS = 2
"""A newer file's hash is not cached: it could change again within one tick of the clock."""


def delta_state(location: StoredPath) -> list[str]:
    """Return a Delta table's id, and the last version that changed its rows."""
    table = tables.open_table(location.text)
    return [str(table.metadata().id), str(tables.last_write(table).get("version", table.version()))]


def file_checksums(location: StoredPath, files: list[fs.FileInfo], cache: Path | None) -> list[str]:
    """Return a checksum for each file: an object store's ETag, or a hash of a local file.

    Hashes are cached in the folder `cache`. The key includes the inode's change time, which no
    program can set back.
    """
    if not isinstance(location.input_system, fs.LocalFileSystem):
        with ThreadPoolExecutor(tables.REQUESTS_AT_ONCE) as pool:
            return list(pool.map(partial(_read_etag, location), files))
    if cache is None or sum(file.size for file in files) < CACHED_FROM_BYTES:
        return [_hash(Path(file.path)) for file in files]
    cache_file, cached, to_cache, hashes = cache / f"{digest(location.text)}.json", {}, {}, []
    with suppress(OSError, ValueError):
        cached = json.loads(cache_file.read_text())
    for path in (Path(file.path) for file in files):
        stat, now = path.stat(), time.time()
        key = f"{path} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        hashes.append(cached.get(key) or _hash(path))
        if now - stat.st_ctime > MIN_AGE_SECONDS:
            to_cache[key] = hashes[-1]
    if to_cache != cached:
        with suppress(OSError):  # with a read-only cache, files are just hashed again
            cache.mkdir(parents=True, exist_ok=True)
            with replacing(cache_file) as draft:
                draft.write_text(json.dumps(to_cache))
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


def _read_etag(location: StoredPath, file: fs.FileInfo) -> str:
    with location.open_seekable(file.path) as stream:
        found = {name.lower(): value for name, value in stream.metadata().items()}
    tag = found.get("etag")
    return tag.decode().strip('"') if tag else f"{file.base_name}-{file.size}-{file.mtime_ns}"
