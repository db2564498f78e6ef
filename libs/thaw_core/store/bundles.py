"""Write a bundle's files into its table's folder, and open them again, on a disk or on S3."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from pyarrow import fs

from thaw_core.data import mapping
from thaw_core.io.storage import StoredPath

Stored = TypeVar("Stored")


def save(folder: StoredPath, name: str, value: Stored, kind: type[Stored]) -> None:
    """Each file appears whole, so two attempts at one task do not harm each other."""
    with TemporaryDirectory() as temp:
        mapping.save(Path(temp), name, value, kind)
        for file in Path(temp).iterdir():
            with (folder / file.name).drafted() as draft:
                shutil.move(file, draft)


@contextmanager
def fetched(folder: StoredPath, prefix: str = "") -> Iterator[Path]:
    """A local folder with the files whose names start so. What is mapped from it outlives it."""
    if not folder.is_remote:
        yield Path(folder.text)
        return
    with TemporaryDirectory() as temp:
        for file in folder.entries():
            if file.base_name.startswith(prefix):
                copy = str(Path(temp, file.base_name))
                fs.copy_files(file.path, copy, source_filesystem=folder.system)
        yield Path(temp)


def load(folder: StoredPath, name: str, kind: type[Stored]) -> Stored:
    with fetched(folder, name) as local:
        return mapping.load(local, name, kind)
