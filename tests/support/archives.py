"""The folders that released versions wrote."""

import tarfile
from pathlib import Path

ARCHIVES = sorted(Path(__file__).parents[1].glob("released/format-*.tar.xz"))


def unpacked(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder
