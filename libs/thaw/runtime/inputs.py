"""Turns the log, the catalog and the users file that a command is given into `Source`s."""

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
from thaw_core.io.readers.columns import NEEDED, Kind, normalize_name
from thaw_core.io.readers.folders import partitions_of
from thaw_core.io.sources import Source
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Ingest, Settings

Given: TypeAlias = str | Path | Sequence[str | Path] | pd.DataFrame | pa.Table
"""A log, a catalog or a users file, as the Python API takes it."""


def describe(
    interactions: Given,
    items: Given | None,
    settings: Settings,
    out: str | Path,
    are_changes: bool = False,
    users: Given | None = None,
) -> dict[str, Source]:
    """Describe the log, any catalog and any users, keyed by "interactions", "items" and "users".

    A table in memory is first saved in the output folder `out`. With `are_changes`, the log and the
    catalog add to earlier ones, so they may be empty and need no titles. Raise one InputError for
    the problems of all.
    """
    events, needed = settings.events, [*NEEDED["interactions"]]
    needed += ["event_type"] if events.targets or events.history or events.seen else []
    needed += ["rating"] if events.min_rating is not None else []
    needed += ["title"] if items is None and not are_changes else []
    wanted: list[tuple[Kind, Given, Sequence[str]]] = [("interactions", interactions, needed)]
    if items is not None:
        wanted.append(("items", items, ["item_id"] if are_changes else NEEDED["items"]))
    if users is not None:
        wanted.append(("users", users, NEEDED["users"]))
    described, errors = dict[str, Source](), []
    for kind, given, columns in wanted:
        try:
            may_be_empty = are_changes and kind != "users"
            described[kind] = _describe_source(
                kind, given, settings.ingest, columns, out, may_be_empty
            )
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError(" And ".join(errors))
    if items is None and not are_changes:
        _require_item_columns(described["interactions"], settings.ingest)
    return described


def describe_catalog(items: Given, settings: Settings, out: str | Path) -> dict[str, Source]:
    """Describe a catalog that has no log, keyed by "items"."""
    return {"items": _describe_source("items", items, settings.ingest, NEEDED["items"], out, False)}


def has_changed(source: Source) -> bool:
    """Tell whether a source's local files have changed since it was described."""
    return source.has_changed(_checksum_cache())


def _describe_source(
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
    source = sources.describe(kind, paths, settings, needed, may_be_empty, _checksum_cache())
    for location in source.stored_paths:
        if Path(StoredPath.of(out).text).is_relative_to(location.text):
            raise InputError(f"{out} lies within the input {location.text}: give --out another.")
    return source


def _require_item_columns(log: Source, settings: Ingest) -> None:
    names = {name for group in log.groups for name in group.layout.header or ()}
    names.update(key for group in log.groups for file in group.files for key in partitions_of(file))
    found = set(map(normalize_name, names))
    if missing := [name for name in settings.item_columns if normalize_name(name) not in found]:
        raise InputError(f"{log.path} has no column {missing[0]!r}: mend ingest.item_columns.")


def _checksum_cache() -> Path:
    return cache_folder() / "checksums"
