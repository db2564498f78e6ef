"""Describes ingest's profile to the user: what was read, and which rows were dropped and why."""

import re
from collections.abc import Iterator

from thaw_core.data.times import as_datetime
from thaw_core.io import profile_rows
from thaw_core.io.readers.inferred import InferredRules
from thaw_core.io.readers.rows import GUEST, RETURN
from thaw_core.io.readers.times import is_counter

_GAPS = (profile_rows.UNTITLED_ITEMS, profile_rows.UNLISTED_EVENTS, profile_rows.UNAVAILABLE_ITEMS)
"""Counts that are shown unless they are zero, as are those that match `_DETAILS`."""
_DETAILS = re.compile(f"dropped|unreadable|^{profile_rows.TYPE_PREFIX}")
_EXPLAINED = {
    GUEST: " (guests: they make no history, and still count as their items' sales)",
    RETURN: " (no purchases: they only make their items seen)",
}


def when(micros: int) -> str:
    """Format microseconds since 1970 as a UTC date, with the time unless it is midnight."""
    return f"{as_datetime(micros):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def profile(counts: dict[str, int]) -> Iterator[str]:
    """Yield the lines that describe the `profile` table's counts to the user."""
    events, targets = counts.get(profile_rows.EVENTS), counts.get(profile_rows.TARGETS)
    if events is not None:
        users, items = counts[profile_rows.USERS], counts[profile_rows.ITEMS]
        first, last = counts[profile_rows.FIRST_EVENT], counts[profile_rows.LAST_EVENT]
        yield f"{events:,} events, {users:,} users, {items:,} items, {when(first)} to {when(last)}"
    else:
        yield f"{counts[profile_rows.INPUT_ROWS.format(kind='items')]:,} catalog rows"
    for name, n in counts.items():
        if n and (name in _GAPS or _DETAILS.search(name)):
            yield f"{name}: {n:,}{_EXPLAINED.get(name.partition(': ')[2], '')}"
    type_count = sum(name.startswith(profile_rows.TYPE_PREFIX) for name in counts)
    if targets != events:
        yield f"{targets:,} events are targets, the others history: see events.targets."
    elif profile_rows.TARGET_TYPES not in counts and type_count > 1:
        yield "No type is a known purchase, so each but returns is a target: see events.targets."
    if is_counter(counts.get(profile_rows.LAST_EVENT)):
        yield "The times are small numbers, and are taken as seconds from 1970."
    yield from _describe_inferences(InferredRules.from_profile(counts))


def _describe_inferences(inferred: InferredRules) -> Iterator[str]:
    if inferred.is_catalog_from_log:
        yield "There is no catalog, so each item has its commonest title in the log."
    for kind, order in inferred.orders.items():
        yield f"Dates such as 01/02/2024 in the {kind} are read in the order {order}."
    for user, is_guest in inferred.guests.items():
        taken, setting = ("a guest", "real_ids") if is_guest else ("one person", "guest_ids")
        yield f"The user {user!r} is taken as {taken}: if that is wrong, see ingest.{setting}."
