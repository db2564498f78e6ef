"""Ingest's profile in words: what was read, and what became of each kind of row."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta


def moment(micros: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=micros)


def when(micros: int) -> str:
    return f"{moment(micros):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def profile(counts: dict[str, int]) -> Iterator[str]:
    if "events" in counts:
        yield (
            f"{counts['events']:,} events, {counts['users']:,} users, {counts['items']:,} items, "
            f"{when(counts['first event'])} to {when(counts['last event'])}"
        )
    else:
        yield f"{counts['items rows']:,} catalog rows"
    gaps = ("items without a title", "events on unlisted items", "unavailable items")
    yield from (
        f"{name}: {n:,}"
        for name, n in counts.items()
        if n and (name in gaps or "dropped" in name or name.startswith("rows of type"))
    )
    if counts.get("targets") != counts.get("events"):
        yield f"{counts['targets']:,} events are targets, the others history: see events.targets."
