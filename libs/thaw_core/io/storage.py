"""Where thaw keeps what it makes: under a path, or on S3. A file appears whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from thaw_core.errors import InputError
from thaw_core.io import s3
from thaw_core.io.files import replacing

S3 = "s3://"


@dataclass(frozen=True)
class StoredPath:
    text: str
    """An absolute path, or an s3:// URL."""

    @classmethod
    def of(cls, given: "str | Path | StoredPath") -> Self:
        """As a user wrote it."""
        if "://" not in (text := str(given)):
            return cls(str(Path(text).expanduser().resolve()))
        found = re.fullmatch(r"s3a?://([\w.-]+(?:/[\w.=-]+)*)/?", text, re.ASCII)
        if not found or {".", ".."} & set(found[1].split("/")):
            raise InputError(  # without the URL, which may hold a secret
                "An output folder is a path or s3://BUCKET/PREFIX, with only letters, digits and "
                "_ . = - in the prefix: give another, and any keys in the usual AWS variables."
            )
        return cls(S3 + found[1])

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.text}/{name}".rstrip("/"))

    @property
    def is_remote(self) -> bool:
        return self.text.startswith(S3)

    @property
    def for_users(self) -> str | Path:
        """A Path would drop one of a URL's slashes."""
        return self.text if self.is_remote else Path(self.text)

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def key(self) -> str:
        """Its name within `system`."""
        return self.text.removeprefix(S3)

    @property
    def bucket(self) -> str:
        return self.key.partition("/")[0]

    @property
    def system(self) -> fs.FileSystem:
        return s3.file_system(self.bucket) if self.is_remote else fs.LocalFileSystem()

    @property
    def delta_options(self) -> dict[str, str] | None:
        return s3.delta_options(self.bucket) if self.is_remote else None

    def exists(self) -> bool:
        return self.system.get_file_info(self.key).type != fs.FileType.NotFound

    def entries(self) -> list[fs.FileInfo]:
        """What lies directly in this folder, if there is one."""
        return self.system.get_file_info(fs.FileSelector(self.key, allow_not_found=True))

    def read(self) -> bytes | None:
        """None if there is no such file.

        On S3 Arrow asks for a file's length and then for so many bytes, which would cut short
        one that is replaced in between.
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
        content = content.encode() if isinstance(content, str) else content
        if self.is_remote:
            with self.system.open_output_stream(self.key, compression=None) as stream:
                stream.write(content)
            return
        with self.drafted() as draft, draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def write_parquet(self, rows: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(rows, sink)
        self.write(sink.getvalue())

    def parquet_metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(self.key, filesystem=self.system)

    @contextmanager
    def drafted(self) -> Iterator[Path]:
        """A local path to write, which becomes this file or new folder if the block ends well."""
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
        """This file or folder on this machine, while the block lasts."""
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
        """S3 needs no folders."""
        if not self.is_remote:
            Path(self.text).parent.mkdir(parents=True, exist_ok=True)

    def move(self, to: "StoredPath") -> None:
        to.make_parent()
        self.system.move(self.key, to.key)

    def copy(self, to: "StoredPath") -> None:
        """Copy a file that will never change. A hard link does, where the disk has those."""
        to.make_parent()
        if not self.is_remote:
            with suppress(OSError):
                return os.link(self.text, to.text)
        self.system.copy_file(self.key, to.key)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.system.delete_file(self.key)

    def remove_folder(self) -> None:
        if not self.is_remote:
            shutil.rmtree(self.text, ignore_errors=True)
            return
        with suppress(FileNotFoundError):
            self.system.delete_dir(self.key)
