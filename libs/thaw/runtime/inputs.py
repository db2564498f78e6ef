"""The log and the catalog that a command is given."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from thaw.runtime import frames
from thaw.runtime.machine import cache_folder
from thaw_core.errors import InputError
from thaw_core.io import sources
from thaw_core.io.readers.columns import NEEDED, Kind
from thaw_core.io.sources import Source
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Ingest, Settings

Given: TypeAlias = str | Path | Sequence[str | Path] | pd.DataFrame | pa.Table
"""A log or a catalog, as the Python API takes it."""


def describe(
    interactions: Given,
    items: Given | None,
    settings: Settings,
    out: str | Path,
    are_changes: bool = False,
) -> dict[str, Source]:
    """Files of changes may be empty, and need no titles. One error tells what is amiss in both."""
    events, needed = settings.events, [*NEEDED["interactions"]]
    needed += ["event_type"] if events.targets or events.history or events.seen else []
    needed += ["rating"] if events.min_rating is not None else []
    needed += ["title"] if items is None and not are_changes else []
    wanted: list[tuple[Kind, Given, Sequence[str]]] = [("interactions", interactions, needed)]
    if items is not None:
        wanted.append(("items", items, ["item_id"] if are_changes else NEEDED["items"]))
    described, faults = dict[str, Source](), []
    for kind, given, columns in wanted:
        try:
            described[kind] = _source(kind, given, settings.ingest, columns, out, are_changes)
        except InputError as fault:
            faults.append(str(fault))
    if faults:
        raise InputError(" And ".join(faults))
    return described


def describe_catalog(items: Given, settings: Settings, out: str | Path) -> dict[str, Source]:
    return {"items": _source("items", items, settings.ingest, NEEDED["items"], out, False)}


def has_changed(source: Source) -> bool:
    return source.has_changed(_checksums())


def _source(
    kind: Kind,
    given: Given,
    settings: Ingest,
    needed: Sequence[str],
    out: str | Path,
    may_be_empty: bool,
) -> Source:
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if all(isinstance(path, str | os.PathLike) for path in listed):
        paths = [os.fspath(path) for path in listed]
    elif isinstance(given, pd.DataFrame) or hasattr(given, "__arrow_c_stream__"):
        paths = [frames.save(kind, given, settings, needed, out)]
    else:
        raise InputError(
            f"The {kind} cannot be this {type(given).__name__}: give a path, a list of paths, a "
            "pandas DataFrame or an Arrow table."
        )
    source = sources.describe(kind, paths, settings, needed, may_be_empty, _checksums())
    for location in source.stored_paths:
        if Path(StoredPath.of(out).text).is_relative_to(location.text):
            raise InputError(f"{out} lies within the input {location.text}: give --out another.")
    return source


def _checksums() -> Path:
    return cache_folder() / "checksums"
