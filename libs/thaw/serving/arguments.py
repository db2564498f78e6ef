"""Read the arguments of a loaded model's methods, and refuse those of the wrong shape."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from thaw_core.data.times import as_micros
from thaw_core.errors import InputError
from thaw_core.nightly.bundle import Bundle
from thaw_core.nightly.rules import Mask
from thaw_core.settings.rules import as_text

Filter = Mapping[str, Any]
"""For each column of the catalog, a value or a list of values."""
Orders = Sequence[str | Sequence[str]]


def micros_of(now: datetime | str) -> int:
    try:
        if isinstance(now, int | float) or now != now:
            raise ValueError
        time = now if isinstance(now, datetime) else datetime.fromisoformat(str(now))
        return as_micros(time.replace(tzinfo=time.tzinfo or UTC))
    except ValueError:
        raise InputError(
            f"now cannot be {now!r}: give a datetime, or text such as '2025-01-31T09:00Z'."
        ) from None


def ids_of(ids: Iterable[Any]) -> list[str]:
    return list(map(str, _listed(ids)))


def events_of(history: Orders, times: Sequence[Any] | None) -> list[tuple[Any, str]]:
    """Each event's time, or else its order's number, and its id."""
    history = _listed(history)
    if times is not None and len(times) != len(history):
        raise InputError("times and history differ in length: give one time for each id.")
    orders = zip(range(len(history)) if times is None else times, history, strict=True)
    return [(time, str(name)) for time, entry in orders for name in _several(entry)]


def positions_of(bundle: Bundle, ids: Iterable[str]) -> list[int]:
    """Of the ids that the catalog has."""
    return [item for item in map(bundle.items.features.ids.find, ids) if item >= 0]


def masks_of(
    bundle: Bundle, keep: Filter | None, drop: Filter | None, among: Iterable[str] | None
) -> list[Mask]:
    masks, attributes = [], bundle.rules.attributes
    for is_kept, conditions in ((True, keep), (False, drop)):
        if conditions is not None and not isinstance(conditions, Mapping):
            raise InputError('keep and drop take columns with values, as in {"brand": ["Acme"]}.')
        for column, values in (conditions or {}).items():
            attributes.require(column)
            cells = (str(as_text(value)) for value in _several(values))
            masks.append(attributes.having(column, cells) == is_kept)
    if among is not None:
        masks.append(np.zeros(bundle.items.features.size, bool))
        masks[-1][positions_of(bundle, ids_of(among))] = True
    return masks


def _listed(ids: Iterable[Any]) -> list[Any]:
    if isinstance(ids, str):
        raise InputError(f"{ids!r} is one id: give a list of ids.")
    return list(ids)


def _several(entry: Any) -> Iterable[Any]:
    return entry if isinstance(entry, Iterable) and not isinstance(entry, str | bytes) else [entry]
