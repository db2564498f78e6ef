"""The checks of `thaw doctor`: Java, packages, cached downloads, cores, GPUs, memory and disk."""

import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

import psutil

from thaw.engines import class_archive, spark
from thaw.runtime import hub
from thaw.runtime.machine import DEFAULT_JUDGE_GB, cores, fits_default_judge, visible_gpus
from thaw_core.errors import InputError
from thaw_core.settings import Settings

MEMORY_GB = 8
DISK_GB = 2
_PACKAGES = ("pyspark", "deltalake", "ray", "torch", "transformers", "sentence-transformers")
_FETCHED_LATER = "not here yet; the first run fetches it, and needs a network"


@dataclass(frozen=True)
class Check:
    """One finding of `thaw.doctor`.

    Attributes:
        name: What was checked.
        ok: False if it would stop thaw from working.
        detail: What was found, and for a failed check the fix.
    """

    name: str
    ok: bool
    detail: str


def run_checks(settings: Settings) -> Iterator[Check]:
    """Yield every check. No engine is started and nothing is downloaded."""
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
    if find_spec("pyspark"):
        archive = class_archive.ClassArchive.of_installation().file
        missing = f"none; Spark starts faster after `{class_archive.COMMAND}`"
        yield Check("class archive", True, str(archive) if archive.exists() else missing)
    for model in (settings.embed, settings.judge):
        yield Check(model.model, True, "on this machine" if hub.folder(model) else _FETCHED_LATER)
    yield Check("cores", True, str(cores(settings.resources)))
    yield from _check_gpus(settings)
    yield Check("LLM engine", True, hub.pin_models(settings).judge.engine)
    for name, size, needed in (
        ("memory", psutil.virtual_memory().total, MEMORY_GB),
        ("free disk here", shutil.disk_usage(Path.cwd()).free, DISK_GB),
    ):
        enough = round(size / 10**9) >= needed
        yield Check(
            name, enough, f"{size / 10**9:.0f} GB" + ("" if enough else f": thaw needs {needed}")
        )


def _check_gpus(settings: Settings) -> Iterator[Check]:
    found = visible_gpus()
    for name, gpu in found.items():
        detail = f"{gpu.name}, {gpu.memory / 10**9:.0f} GB"
        if gpu.fault:
            detail = (
                f"{gpu.name} cannot be used ({gpu.fault}): install a driver and a torch that suit "
                "it, or hide it with CUDA_VISIBLE_DEVICES"
            )
        elif not fits_default_judge(gpu):
            detail += f": not used by default, as the gpu profile's judge needs {DEFAULT_JUDGE_GB}"
        yield Check(f"GPU {name}", not gpu.fault, detail)
    yield Check("GPUs", True, f"{len(found) or 'none'}; profile {settings.profile}")
