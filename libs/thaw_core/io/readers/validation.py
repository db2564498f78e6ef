"""Refuses input of which too little could be read, and resolves the target event types."""

from collections import Counter

from thaw_core.errors import InputError
from thaw_core.io.readers.rows import (
    AMBIGUOUS_DATE,
    BENIGN_REASONS,
    EMPTY,
    GUEST,
    MALFORMED,
    NESTED_ID,
    NO_TYPE,
    UNREADABLE_TIME,
    ReadStats,
    type_keys,
)
from thaw_core.io.sources import Source
from thaw_core.settings import PURCHASES, Events, Ingest

EARLY_STOP_ROWS = 100_000
"""Reading stops once this many rows are broken, if they are most of those read so far."""
MAX_EMPTY_ROWS = 2**21
"""Twice the number of empty rows that a spreadsheet can leave below its data."""
TYPES_SHOWN = 12

_TIME_FIX = "write times as ISO 8601 (2024-01-31T09:30:00Z) or as Unix time"
_NESTED_FIX = "name the field inside it, as in --set ingest.columns.{}=outer.inner"
_FIXES = {
    UNREADABLE_TIME: f"{_TIME_FIX}, name another column in ingest.columns.timestamp",
    NESTED_ID.format("user_id"): _NESTED_FIX.format("user_id"),
    NESTED_ID.format("item_id"): _NESTED_FIX.format("item_id")
    + " (for a catalog, catalog_item_id)",
    MALFORMED: "give each row the header's cells, or in JSON one object on each line",
    GUEST: "name the column of the users' ids in ingest.columns.users_user_id",
    NO_TYPE: "give each row a type, set ingest.columns.event_type=''",
}
_OPTIONAL_FIXES = {
    "launched_at": _TIME_FIX,
    "available": "write true or false",
    "quantity": "write plain numbers",
}


def require_mostly_valid(stats: ReadStats, file: str, settings: Ingest) -> None:
    """Raise InputError if most rows so far are broken or empty, so junk is not read to its end."""
    if stats.reasons[EMPTY] > max(MAX_EMPTY_ROWS, stats.rows * 0.9):
        raise InputError(
            f"{file} has more than {MAX_EMPTY_ROWS:,} empty rows, which is thaw's limit: "
            "remove them."
        )
    broken = _count_broken(stats)
    del broken[AMBIGUOUS_DATE]  # a later date may show the order
    if broken.total() > max(EARLY_STOP_ROWS, stats.rows * max(0.5, settings.max_rejected)):
        raise _broken_rows_error(broken, f"the first {stats.rows:,} rows of {file}", stats)


def require_usable(
    stats: ReadStats,
    source: Source,
    settings: Ingest,
    may_be_empty: bool = False,
    needs_types: bool = False,
    ignored: tuple[str, ...] = (),
) -> None:
    """Raise InputError if a source has no rows, or too many broken rows or unreadable values.

    With `needs_types`, a row with no event type counts as broken. Unreadable values in the
    `ignored` columns do not count.
    """
    total, broken = stats.rows - stats.reasons[EMPTY], _count_broken(stats)
    if not total and not may_be_empty:
        raise InputError(f"{source.path} has no rows: give --{source.kind} a file with some.")
    broken[NO_TYPE] = stats.untyped if needs_types else 0
    broken_count = broken.total()
    is_too_much = broken_count > max(1, settings.max_rejected * total) or 0 < broken_count == total
    # In a catalog even one ambiguous date is refused: the few dated items are the new ones.
    if broken[AMBIGUOUS_DATE] and (is_too_much or source.kind == "items"):
        raise InputError(
            f"The dates in {source.path} could have the day or the month first, as in "
            f"{stats.examples[AMBIGUOUS_DATE]}: set ingest.date_order to dmy, mdy or ymd."
        )
    if is_too_much:
        raise _broken_rows_error(broken, f"the {total:,} rows of {source.path}", stats)
    for column, count in stats.unreadable.items():
        if column not in ignored and count > max(2, stats.filled[column] / 2):
            raise InputError(
                f"{count:,} of the {stats.filled[column]:,} values for {column} in {source.path} "
                f"cannot be read, such as {stats.examples[column][:60]!r}: "
                f"{_OPTIONAL_FIXES[column]}, or set ingest.columns.{column}='' to go without."
            )


def resolve_roles(stats: ReadStats, roles: Events, log: Source, is_refresh: bool) -> Events:
    """Return the event roles to use. By default, purchases are the targets if the log has any.

    Raise InputError if no row has a configured target type. A refresh keeps `roles` as they are.
    """
    has_targets = bool(target_types(stats, roles))
    if roles.targets and not has_targets and not is_refresh:
        types = ", ".join(repr(name[:30]) for name, _ in stats.types.most_common(TYPES_SHOWN))
        raise InputError(
            f"No row of {log.path} has a type in events.targets (it has {types or 'none'}): "
            "mend that setting."
        )
    if has_targets and not roles.targets and not is_refresh:
        return roles.model_copy(update={"targets": PURCHASES})
    return roles


def target_types(stats: ReadStats, roles: Events) -> list[str]:
    """List the log's event types that are targets, as the log spells them in lower case."""
    wanted = type_keys(roles.targets or PURCHASES)
    return [name for name in stats.types if type_keys([name])[0] in wanted]


def _count_broken(stats: ReadStats) -> Counter[str]:
    return Counter(
        {reason: n for reason, n in stats.reasons.items() if reason not in BENIGN_REASONS}
    )


def _broken_rows_error(broken: Counter[str], scope: str, stats: ReadStats) -> InputError:
    ((worst, _),) = broken.most_common(1)
    example = f" as in {stats.examples[worst]}" if worst in stats.examples else ""
    return InputError(
        f"{broken.total():,} of {scope} are broken, most with '{worst}'{example}: "
        f"{_FIXES.get(worst, 'mend those rows')}, or raise ingest.max_rejected."
    )
