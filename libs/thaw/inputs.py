"""The log and the catalog that a command is given."""

from pathlib import Path

from thaw_core import sources
from thaw_core.columns import NEEDED
from thaw_core.errors import InputError
from thaw_core.settings import Settings
from thaw_core.sources import Source
from thaw_core.storage import StoredPath

Given = str | Path
"""A log or a catalog, as the Python API takes it."""


def describe(
    interactions: Given,
    items: Given | None,
    settings: Settings,
    out: str | Path,
    are_changes: bool = False,
) -> dict[str, Source]:
    """Files of changes may be empty, and need not repeat the titles."""
    assert items is not None
    events, ingest = settings.events, settings.ingest
    needed = [*NEEDED["interactions"]]
    needed += ["event_type"] if events.targets or events.history or events.seen else []
    needed += ["rating"] if events.min_rating is not None else []
    described = {
        "interactions": sources.describe("interactions", interactions, ingest, needed, are_changes),
        "items": sources.describe(
            "items", items, ingest, ["item_id"] if are_changes else None, are_changes
        ),
    }
    return _apart_from(out, described)


def describe_catalog(items: Given, settings: Settings, out: str | Path) -> dict[str, Source]:
    return _apart_from(out, {"items": sources.describe("items", items, settings.ingest)})


def _apart_from(out: str | Path, described: dict[str, Source]) -> dict[str, Source]:
    """The same sources, unless thaw would read its own output."""
    for source in described.values():
        if Path(StoredPath.of(out).text).is_relative_to(source.path):
            raise InputError(f"{out} lies within the input {source.path}: give --out another.")
    return described
