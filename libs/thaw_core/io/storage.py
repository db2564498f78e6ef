"""One path class for thaw's output and the user's input, on a disk or in an object store."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Self
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import glob_translate
from pyarrow import fs

from thaw_core.errors import InputError
from thaw_core.io import s3
from thaw_core.io.files import replacing

S3 = "s3://"
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class StoredPath:
    """A file or folder on this machine or in an object store.

    Writes are atomic: a file appears whole or not at all. An input path may also be a glob, which
    `files` expands. Parse what a user typed with `of` for output and `of_input` for input.
    """

    text: str
    """An absolute path, or a URL."""

    @classmethod
    def of(cls, given: "str | Path | StoredPath") -> Self:
        """Parse an output path. Raise InputError unless it is local or a plain s3:// URL."""
        if "://" not in (text := str(given)):
            return cls(str(Path(text).expanduser().resolve()))
        found = re.fullmatch(r"s3a?://([\w.-]+(?:/[\w.=-]+)*)/?", text, re.ASCII)
        if not found or {".", ".."} & set(found[1].split("/")):
            raise InputError(  # without the URL, which may hold a secret
                "An output folder is a path or s3://BUCKET/PREFIX, with only letters, digits and "
                "_ . = - in the prefix: give another, and any keys in the usual AWS variables."
            )
        return cls(S3 + found[1])

    @classmethod
    def of_input(cls, given: str | Path) -> Self:
        """Parse an input path, glob or URL. Raise InputError if a URL may hold a secret."""
        if "://" not in (text := str(given)):
            return cls.of(text)
        url = urlsplit(text)
        if url.password is not None or "=" in url.query:
            raise InputError(
                "An input URL may hold no password or query, since thaw stores it: give "
                "credentials and endpoints in the store's usual environment variables."
            )
        return cls(re.sub("^s3a:", "s3:", text).rstrip("/"))

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.text}/{name}".rstrip("/"))

    @property
    def is_remote(self) -> bool:
        return "://" in self.text

    @property
    def is_s3(self) -> bool:
        return self.text.startswith(S3)

    @property
    def for_users(self) -> str | Path:
        """The path as the public API returns it: a Path, or a string for a URL.

        A Path would drop one of the URL's two slashes.
        """
        return self.text if self.is_remote else Path(self.text)

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.text.rpartition("/")[2]

    @property
    def key(self) -> str:
        """The path as `system` takes it: on S3, BUCKET/PREFIX."""
        if self.is_remote and not self.is_s3:
            return fs.FileSystem.from_uri(self.text)[1]
        return self.text.removeprefix(S3)

    @property
    def bucket(self) -> str:
        return self.key.partition("/")[0]

    @property
    def system(self) -> fs.FileSystem:
        if self.is_s3:
            return s3.file_system(self.bucket)
        return fs.FileSystem.from_uri(self.text)[0] if self.is_remote else fs.LocalFileSystem()

    @property
    def delta_options(self) -> dict[str, str] | None:
        """The `storage_options` that deltalake needs for this path."""
        return s3.delta_options(self.bucket) if self.is_s3 else None

    def exists(self) -> bool:
        return self.system.get_file_info(self.key).type != fs.FileType.NotFound

    def entries(self) -> list[fs.FileInfo]:
        """List the files and folders directly in this folder. A missing folder has none."""
        return self.system.get_file_info(fs.FileSelector(self.key, allow_not_found=True))

    @cached_property
    def _glob(self) -> tuple["StoredPath", str]:
        """The folder before the first wildcard, and the pattern. With no wildcard, self and ""."""
        wildcard = _WILDCARD.search(self.text)
        if not wildcard or (not self.is_remote and Path(self.text).exists()):
            return self, ""
        slash = self.text.rindex("/", 0, wildcard.start())
        return StoredPath(self.text[:slash] or "/"), self.text[slash + 1 :]

    @property
    def is_glob(self) -> bool:
        """Whether it has wildcards. A local file that exists under this very name is no glob."""
        return bool(self._glob[1])

    @cached_property
    def base(self) -> str:
        """The key up to any wildcard, with a URL's percent escapes decoded."""
        root, _ = self._glob
        return unquote(root.key) if root.is_s3 else root.key

    @cached_property
    def input_system(self) -> fs.FileSystem:
        """The file system of `base`. It retries less than `system`, so bad input fails fast."""
        root, _ = self._glob
        return s3.file_system(root.bucket, s3.INPUT_ATTEMPTS) if root.is_s3 else root.system

    @cached_property
    def files(self) -> list[fs.FileInfo]:
        """This file, every file below this folder, or this glob's matches. Listed once, sorted."""
        if (info := self.input_system.get_file_info(self.base)).is_file:
            return [info]
        _, pattern = self._glob
        is_recursive = not pattern or "/" in pattern or "**" in pattern
        selector = fs.FileSelector(self.base, allow_not_found=True, recursive=is_recursive)
        regex = re.compile(glob_translate(pattern) if pattern else "")
        listed = self.input_system.get_file_info(selector)
        files = [file for file in listed if file.is_file and regex.match(self.relative(file.path))]
        return sorted(files, key=lambda file: PurePosixPath(file.path))

    def relative(self, path: str) -> str:
        """The path of one of `files` below `base`, or its name if it is `base` itself."""
        return path.removeprefix(self.base).lstrip("/") or PurePosixPath(path).name

    @cached_property
    def is_delta(self) -> bool:
        """Whether it is the folder of a Delta table."""
        log = self.input_system.get_file_info(f"{self.base}/_delta_log")
        return not self.is_glob and log.type == fs.FileType.Directory

    def open(self, path: str, decompress: bool = True) -> pa.NativeFile:
        """Open one of `files` as a stream, by default decompressing it as its suffix says."""
        return self.input_system.open_input_stream(path, "detect" if decompress else None)

    def open_seekable(self, path: str) -> pa.NativeFile:
        """Open one of `files` for random access to its raw bytes."""
        return self.input_system.open_input_file(path)

    def read(self) -> bytes | None:
        """Return the file's content, or None if it does not exist.

        On S3, Arrow asks for the length and then for that many bytes, which would truncate a file
        that is replaced in between. So the read is repeated until the ETag is the same before and
        after.
        """
        opened = partial(self.system.open_input_stream, self.key, compression=None)
        try:
            while True:
                with opened() as stream:
                    tag, content = stream.metadata().get("ETag"), stream.read()
                if tag is None:
                    return content
                with opened() as again:
                    if again.metadata().get("ETag") == tag:
                        return content
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, content: str | bytes | pa.Buffer) -> None:
        """Create or replace the file atomically."""
        content = content.encode() if isinstance(content, str) else content
        if self.is_remote:
            with self.system.open_output_stream(self.key, compression=None) as stream:
                stream.write(content)
            return
        with self.drafted() as draft, draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def write_parquet(self, rows: pa.Table, row_group_size: int | None = None) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(rows, sink, row_group_size)
        self.write(sink.getvalue())

    def parquet_metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(self.key, filesystem=self.system)

    @contextmanager
    def drafted(self) -> Iterator[Path]:
        """Yield a temporary local path, which becomes this path if the block raises no error.

        The block may write a file there, or a folder if this path does not exist yet.
        """
        if not self.is_remote:
            self.make_parent()
            with replacing(Path(self.text)) as draft:
                yield draft
            return
        with TemporaryDirectory() as temp:
            yield (draft := Path(temp, self.name))
            fs.copy_files(str(draft), self.key, destination_filesystem=self.system)

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        """Yield a local path to this file or folder. A remote one is downloaded for the block."""
        if not self.is_remote:
            yield Path(self.text)
            return
        with TemporaryDirectory() as temp:
            copy = Path(temp, self.name)
            if not self.system.get_file_info(self.key).is_file:
                copy.mkdir()
            fs.copy_files(self.key, str(copy), source_filesystem=self.system)
            yield copy

    def make_parent(self) -> None:
        """Create the parent folder on a local disk. Object stores need no folders."""
        if not self.is_remote:
            Path(self.text).parent.mkdir(parents=True, exist_ok=True)

    def move(self, to: "StoredPath") -> None:
        to.make_parent()
        self.system.move(self.key, to.key)

    def copy(self, to: "StoredPath") -> None:
        """Copy a file that will never change, as a hard link where the disk supports those."""
        to.make_parent()
        if not self.is_remote:
            with suppress(OSError):
                return os.link(self.text, to.text)
        self.system.copy_file(self.key, to.key)

    def remove(self) -> None:
        """Delete the file, if it exists."""
        with suppress(FileNotFoundError):
            self.system.delete_file(self.key)

    def remove_folder(self) -> None:
        """Delete the folder and all that it holds, if it exists."""
        if not self.is_remote:
            shutil.rmtree(self.text, ignore_errors=True)
            return
        with suppress(FileNotFoundError):
            self.system.delete_dir(self.key)
