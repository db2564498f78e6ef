"""Where input lies: a file, a folder or a glob, on this machine or in an object store."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from fsspec.utils import glob_translate
from pyarrow import fs

from thaw_core.errors import InputError
from thaw_core.io import s3, tables
from thaw_core.io.storage import StoredPath

_WILD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Location:
    name: str
    """An absolute path, or a URL."""

    @classmethod
    def of(cls, given: str | Path) -> Self:
        if "://" not in str(given):
            return cls(str(Path(given).expanduser().resolve()))
        url = urlsplit(str(given))
        if url.password is not None or "=" in url.query:
            raise InputError(
                "An input URL may hold no password or query, since thaw stores it: give "
                "credentials and endpoints in the store's usual environment variables."
            )
        return cls(re.sub("^s3a:", "s3:", str(given)).rstrip("/"))

    @property
    def is_remote(self) -> bool:
        return "://" in self.name

    @cached_property
    def _parts(self) -> tuple[fs.FileSystem, str, str]:
        """The file system, the path up to any wildcard, and the pattern after that."""
        base, pattern = self.name, ""
        wild = _WILD.search(base)
        if wild and (self.is_remote or not Path(base).exists()):
            edge = base.rindex("/", 0, wild.start())
            base, pattern = base[:edge] or "/", base[edge + 1 :]
        if (stored := StoredPath(base)).is_remote:
            return s3.file_system(stored.bucket, attempts=3), unquote(stored.key), pattern
        if self.is_remote:
            system, path = fs.FileSystem.from_uri(base)
            return system, path, pattern
        return fs.LocalFileSystem(), base, pattern

    @property
    def is_glob(self) -> bool:
        return bool(self._parts[2])

    @cached_property
    def files(self) -> list[fs.FileInfo]:
        system, base, pattern = self._parts
        if (found := system.get_file_info(base)).is_file:
            return [found]
        is_deep = not pattern or "/" in pattern or "**" in pattern
        listed = system.get_file_info(fs.FileSelector(base, True, is_deep))
        wanted = re.compile(glob_translate(pattern) if pattern else "")
        files = [file for file in listed if file.is_file and wanted.match(self.within(file.path))]
        return sorted(files, key=lambda file: PurePosixPath(file.path))

    def within(self, path: str) -> str:
        """A file's path below the folder, or its name if it is all that was given."""
        below = path.removeprefix(self.base).lstrip("/")
        return below or PurePosixPath(path).name

    @property
    def system(self) -> fs.FileSystem:
        return self._parts[0]

    @property
    def base(self) -> str:
        """The path within `system`, up to any wildcard."""
        return self._parts[1]

    @cached_property
    def is_delta(self) -> bool:
        log = self.system.get_file_info(f"{self.base}/_delta_log")
        return not self.is_glob and log.type == fs.FileType.Directory

    def open(self, path: str, unpack: bool = True) -> pa.NativeFile:
        return self.system.open_input_stream(path, compression="detect" if unpack else None)

    def open_seekable(self, path: str) -> pa.NativeFile:
        return self.system.open_input_file(path)

    @property
    def state(self) -> list[str]:
        """Sizes and modification times, or a Delta version. Inputs go by `io.checksums`."""
        if not self.is_remote and (found := tables.head(self.name)):
            return [found.table_id, str(found.version)]
        return [f"{file.base_name} {file.size} {file.mtime_ns}" for file in self.files]
