"""What this machine has and lacks."""

import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from thaw import hub
from thaw.engines import jars, spark
from thaw.machine import cores, gpus
from thaw_core.errors import InputError
from thaw_core.settings import Settings

MEMORY_GB = 8
DISK_GB = 2
_PACKAGES = ("pyspark", "deltalake", "ray", "torch", "transformers", "sentence-transformers")
_FETCHED_LATER = "not here yet; the first run fetches it, and needs a network"


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def checks(settings: Settings) -> Iterator[Check]:
    yield Check("Python", True, platform.python_version())
    try:
        yield Check("Java", True, str(spark.java_version()))
    except InputError as error:
        yield Check("Java", False, str(error))
    for package in _PACKAGES:
        try:
            yield Check(package, True, version(package))
        except PackageNotFoundError:
            yield Check(package, False, "not installed: install thaw again")
    yield Check(
        "Delta jars", True, str(jars.DELTA.folder) if jars.DELTA.is_here else _FETCHED_LATER
    )
    for model in (settings.embed, settings.judge):
        yield Check(model.model, True, "on this machine" if hub.folder(model) else _FETCHED_LATER)
    yield Check("cores", True, str(cores(settings.resources)))
    yield Check("GPUs", True, f"{', '.join(gpus()) or 'none'}; profile {settings.profile}")
    yield Check("LLM engine", True, hub.pinned(settings.judge).engine)
    for name, size, needed in (
        ("memory", psutil.virtual_memory().total, MEMORY_GB),
        ("free disk here", shutil.disk_usage(Path.cwd()).free, DISK_GB),
    ):
        enough = round(size / 10**9) >= needed
        yield Check(
            name, enough, f"{size / 10**9:.0f} GB" + ("" if enough else f": thaw needs {needed}")
        )
