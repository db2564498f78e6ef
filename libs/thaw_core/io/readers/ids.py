"""Normalises user and item ids, and recognises the user ids that stand for guests."""

import re
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.errors import InputError
from thaw_core.io.readers.batches import as_string, map_distinct, matches
from thaw_core.settings import Ingest

ID_LENGTH = 512
FLOAT_ID = r"^(-?(?:0|[1-9]\d*))\.0+$"
"""Matches 17.0, as pandas and databases write a whole number in a float or decimal column."""
_EXACT_FLOAT = r"^(\d\.\d+E([7-9]|1[0-4])|\de\+0\d)$"
"""Matches 1.2345678E7 and 1e+05, as Java and R write a whole number without losing digits."""
NULL_MARKERS = (r"\N", r"\\N", "NULL", "NaN", "<NA>", "#N/A", "(not set)", "(null)", "undefined")
"""What databases, pandas, spreadsheets and analytics tools write for a missing value."""
GUEST_IDS = (
    *(
        "N/A",
        "n/a",
        "(none)",
        "(unknown)",
        "(not provided)",
        "-",
        "?",
        "00000000-0000-0000-0000-000000000000",
    ),
    *(
        case(word)
        for word in ("guest", "anonymous", "unknown")
        for case in (str.lower, str.title, str.upper)
    ),
)
AMBIGUOUS_USER_IDS = ("0", "-1", "NA", "na", "nan", "null", "Null", "None", "none", "NONE", "nil")
"""Ids that stand for guests in some logs, and for a real user in others."""


def read_ids(
    values: pa.Array, column: str, file: str, settings: Ingest, keeps_float_ids: bool = False
) -> pa.Array:
    """Normalise a column of ids: 17.0 becomes 17, and missing values and guests become null.

    Raise InputError if an id has been rounded, as in 5.12345E+12.
    """
    if not settings.exact_ids:
        if matches(values, _EXACT_FLOAT).true_count:
            values = map_distinct(values, _expand_exponent, pa.string())
        is_rounded = matches(values, r"^-?\d([.,]\d+)?[eE]\+\d\d$")
        if is_rounded.true_count:
            raise InputError(
                f"The {column} {values.filter(is_rounded)[0].as_py()!r} in {file} is a rounded "
                "number, as a spreadsheet or a float leaves of a long id, and may stand for many: "
                "export the file again with the ids as text, or set ingest.exact_ids=true if it "
                "is a real id."
            )
        if not keeps_float_ids and pc.match_substring(values, ".0").true_count:
            values = pc.replace_substring_regex(values, FLOAT_ID, r"\1")
    missing = {*NULL_MARKERS, *((*GUEST_IDS, *settings.guest_ids) if column == "user_id" else ())}
    missing -= set(settings.real_ids)
    return pc.if_else(pc.is_in(values, pa.array(missing, pa.string())), None, values)


def _expand_exponent(text: str) -> str | None:
    return as_string(Decimal(text)) if re.match(_EXACT_FLOAT, text, re.ASCII) else text


@dataclass(frozen=True)
class UserStats:
    """Row counts of a group of users."""

    count: int
    rows: int
    max_rows: int
    """The most rows that one of them has."""
    numeric_count: int
    """How many have a whole number for an id."""
    min_number: int | None
    """The smallest of those ids."""


def is_guest(user: str, rows: int, others: UserStats, file: str) -> bool:
    """Decide whether an ambiguous user id with this many `rows` stands for guests.

    `others` describes the users whose ids are not ambiguous. Raise InputError if the id could be a
    real user's but has far more rows than theirs.
    """
    mean_rows = others.rows / others.count
    if user == "0":  # either the first of users who are numbered from 0, or the guests' id
        if others.min_number is None or others.min_number > 100:
            return True
        is_huge = rows > max(others.max_rows, 10 * mean_rows, others.rows / 50)
        # With a long tail, the top user is expected to be far ahead of the next.
        factor = 3 if others.max_rows > 3 * mean_rows else 1.5
        is_ambiguous = is_huge or rows > max(factor * others.max_rows, others.max_rows + 2)
    elif others.numeric_count == others.count:
        return True
    else:
        is_ambiguous = rows > 2 * mean_rows
    if is_ambiguous:
        raise InputError(
            f"The user {user!r} has {rows:,} rows in {file}, where others have {mean_rows:,.0f}, "
            f"""and may stand for all guests: --set 'ingest.guest_ids=["{user}"]' if so, or """
            f"""--set 'ingest.real_ids=["{user}"]' if it is one person."""
        )
    return False
