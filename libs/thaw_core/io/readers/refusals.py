"""When too little of a file can be read to go on."""

from collections import Counter

from thaw_core.errors import InputError
from thaw_core.io.readers.rows import AMBIGUOUS, EMPTY, HARMLESS, NO_TYPE, Findings, type_keys
from thaw_core.io.sources import Source
from thaw_core.settings import PURCHASES, Events, Ingest

HOPELESS_ROWS = 100_000
"""A file is given up once so many rows are broken, if they are most of those read."""
MAX_EMPTY_ROWS = 2**21
"""Twice what a spreadsheet can leave below its data."""
TYPES_SHOWN = 12

_TIME_FIX = "write times as ISO 8601 (2024-01-31T09:30:00Z) or as Unix time"
_NESTED_FIX = "name the field inside it, as in --set ingest.columns.{}=outer.inner"
_FIXES = {
    "unreadable timestamp": f"{_TIME_FIX}, name another column in ingest.columns.timestamp",
    "nested user_id": _NESTED_FIX.format("user_id"),
    "nested item_id": _NESTED_FIX.format("item_id") + " (for a catalog, catalog_item_id)",
    "malformed line": "give each row the header's cells, or in JSON one object on each line",
    NO_TYPE: "give each row a type, set ingest.columns.event_type=''",
}
_OPTIONAL_FIXES = {
    "launched_at": _TIME_FIX,
    "available": "write true or false",
    "quantity": "write plain numbers",
}


def require_some_sense(found: Findings, file: str, settings: Ingest) -> None:
    """Raise in the middle of a file that is mostly junk, so as not to read it all."""
    if found.reasons[EMPTY] > max(MAX_EMPTY_ROWS, found.rows * 0.9):
        raise InputError(
            f"{file} has more than {MAX_EMPTY_ROWS:,} empty rows, which is thaw's limit: "
            "remove them."
        )
    broken = _broken(found)
    del broken[AMBIGUOUS]  # a later date may show the order
    if broken.total() > max(HOPELESS_ROWS, found.rows * max(0.5, settings.max_rejected)):
        raise _too_broken(broken, f"the first {found.rows:,} rows of {file}", found)


def require_usable(
    found: Findings,
    source: Source,
    settings: Ingest,
    may_be_empty: bool = False,
    needs_types: bool = False,
    ignored: tuple[str, ...] = (),
) -> None:
    """Raise if too many rows are broken, or most values of a column that is not `ignored`."""
    total, broken = found.rows - found.reasons[EMPTY], _broken(found)
    if not total and not may_be_empty:
        raise InputError(f"{source.path} has no rows: give --{source.kind} a file with some.")
    broken[NO_TYPE] = found.untyped if needs_types else 0
    lost = broken.total()
    is_too_much = lost > max(1, settings.max_rejected * total) or 0 < lost == total
    # The few items that have a launch date are the very ones that matter.
    if broken[AMBIGUOUS] and (is_too_much or source.kind == "items"):
        raise InputError(
            f"The dates in {source.path} could have the day or the month first, as in "
            f"{found.examples[AMBIGUOUS]}: set ingest.date_order to dmy, mdy or ymd."
        )
    if is_too_much:
        raise _too_broken(broken, f"the {total:,} rows of {source.path}", found)
    for column, count in found.unreadable.items():
        if column not in ignored and count > max(2, found.filled[column] / 2):
            raise InputError(
                f"{count:,} of the {found.filled[column]:,} values for {column} in {source.path} "
                f"cannot be read, such as {found.examples[column][:60]!r}: "
                f"{_OPTIONAL_FIXES[column]}, or set ingest.columns.{column}='' to go without."
            )


def settled_roles(found: Findings, roles: Events, log: Source, is_refresh: bool) -> Events:
    """Where a log has purchases and no setting says otherwise, they alone are the targets."""
    has_targets = bool(target_types(found, roles))
    if roles.targets and not has_targets and not is_refresh:
        types = ", ".join(repr(name[:30]) for name, _ in found.types.most_common(TYPES_SHOWN))
        raise InputError(
            f"No row of {log.path} has a type in events.targets (it has {types or 'none'}): "
            "mend that setting."
        )
    if has_targets and not roles.targets and not is_refresh:
        return roles.model_copy(update={"targets": PURCHASES})
    return roles


def target_types(found: Findings, roles: Events) -> list[str]:
    wanted = type_keys(roles.targets or PURCHASES)
    return [name for name in found.types if type_keys([name])[0] in wanted]


def _broken(found: Findings) -> Counter[str]:
    return Counter({reason: n for reason, n in found.reasons.items() if reason not in HARMLESS})


def _too_broken(broken: Counter[str], among: str, found: Findings) -> InputError:
    ((worst, _),) = broken.most_common(1)
    example = f" as in {found.examples[worst]}" if worst in found.examples else ""
    return InputError(
        f"{broken.total():,} of {among} are broken, most with '{worst}'{example}: "
        f"{_FIXES.get(worst, 'mend those rows')}, or raise ingest.max_rejected."
    )
