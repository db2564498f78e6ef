"""Ingest's profile in words: what was read, and what became of each kind of row."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from thaw_core.io.readers.inferred import Inferred
from thaw_core.io.readers.rows import GUEST, RETURN
from thaw_core.io.readers.times import is_counter

_GAPS = ("items without a title", "events on unlisted items", "unavailable items")
_EXPLAINED = {
    GUEST: " (guests: they make no history, and still count as their items' sales)",
    RETURN: " (no purchases: they only make their items seen)",
}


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
    for name, n in counts.items():
        if n and (name in _GAPS or re.search("dropped|unreadable|^rows of type", name)):
            yield f"{name}: {n:,}{_EXPLAINED.get(name.partition(': ')[2], '')}"
    if counts.get("targets") != counts.get("events"):
        yield f"{counts['targets']:,} events are targets, the others history: see events.targets."
    elif "target types" not in counts and sum(n.startswith("rows of type") for n in counts) > 1:
        yield "No type is a known purchase, so each but returns is a target: see events.targets."
    if is_counter(counts.get("last event")):
        yield "The times are small numbers, and are taken as seconds from 1970."
    yield from _inferences(Inferred.from_profile(counts))


def _inferences(inferred: Inferred) -> Iterator[str]:
    if inferred.is_catalog_from_log:
        yield "There is no catalog, so each item has its commonest title in the log."
    for kind, order in inferred.orders.items():
        yield f"Dates such as 01/02/2024 in the {kind} are read in the order {order}."
    for user, is_guest in inferred.guests.items():
        taken, setting = ("a guest", "real_ids") if is_guest else ("one person", "guest_ids")
        yield f"The user {user!r} is taken as {taken}: if that is wrong, see ingest.{setting}."
