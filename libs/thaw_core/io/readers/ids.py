"""Ids as their owners mean them: 17.0 is 17, and a guest is no user."""

import re
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.errors import InputError
from thaw_core.io.readers.batches import as_string, each_distinct, matches
from thaw_core.settings import Ingest

ID_LENGTH = 512
WITH_POINT = r"^(-?(?:0|[1-9]\d*))\.0+$"
"""How pandas and databases write a whole number in a column of floats or decimals."""
_EXACT_FLOAT = r"^(\d\.\d+E([7-9]|1[0-4])|\de\+0\d)$"
"""How Java and R write one, with all its digits."""
NO_VALUE = (r"\N", r"\\N", "NULL", "NaN", "<NA>", "#N/A", "(not set)", "(null)", "undefined")
"""What databases, pandas, spreadsheets and analytics tools write for a missing value."""
GUESTS = (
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
        spell(word)
        for word in ("guest", "anonymous", "unknown")
        for spell in (str.lower, str.title, str.upper)
    ),
)
MAYBE_GUESTS = ("0", "-1", "NA", "na", "nan", "null", "Null", "None", "none", "NONE", "nil")
"""A guest in some logs, and a user in others."""


def read_ids(
    values: pa.Array, column: str, file: str, settings: Ingest, keeps_points: bool = False
) -> pa.Array:
    """Give the ids, null where there is none. Raise if a spreadsheet has rounded one."""
    if not settings.exact_ids:
        if matches(values, _EXACT_FLOAT).true_count:
            values = each_distinct(values, _in_digits, pa.string())
        is_rounded = matches(values, r"^-?\d([.,]\d+)?[eE]\+\d\d$")
        if is_rounded.true_count:
            raise InputError(
                f"The {column} {values.filter(is_rounded)[0].as_py()!r} in {file} is a rounded "
                "number, as a spreadsheet or a float leaves of a long id, and may stand for many: "
                "export the file again with the ids as text, or set ingest.exact_ids=true if it "
                "is a real id."
            )
        if not keeps_points and pc.match_substring(values, ".0").true_count:
            values = pc.replace_substring_regex(values, WITH_POINT, r"\1")
    missing = {*NO_VALUE, *((*GUESTS, *settings.guest_ids) if column == "user_id" else ())}
    missing -= set(settings.real_ids)
    return pc.if_else(pc.is_in(values, pa.array(missing, pa.string())), None, values)


def _in_digits(text: str) -> str | None:
    return as_string(Decimal(text)) if re.match(_EXACT_FLOAT, text, re.ASCII) else text


@dataclass(frozen=True)
class OtherUsers:
    """The users whose ids are not in doubt."""

    count: int
    rows: int
    most_rows: int
    """Of any one of them."""
    numbered: int
    """How many have a whole number for an id."""
    least_number: int | None


def is_guest(user: str, rows: int, others: OtherUsers, file: str) -> bool:
    """Decide one of MAYBE_GUESTS by the log's other users. Raise if it could be either."""
    usual = others.rows / others.count
    if user == "0":  # the first of users that are numbered from 0, or what a shop gives guests
        if others.least_number is None or others.least_number > 100:
            return True
        is_huge = rows > max(others.most_rows, 10 * usual, others.rows / 50)
        lead = 3 if others.most_rows > 3 * usual else 1.5  # in a long tail the first stands apart
        is_doubtful = is_huge or rows > max(lead * others.most_rows, others.most_rows + 2)
    elif others.numbered == others.count:
        return True
    else:
        is_doubtful = rows > 2 * usual
    if is_doubtful:
        raise InputError(
            f"The user {user!r} has {rows:,} rows in {file}, where others have {usual:,.0f}, and "
            f"""may stand for all guests: --set 'ingest.guest_ids=["{user}"]' if so, or """
            f"""--set 'ingest.real_ids=["{user}"]' if it is one person."""
        )
    return False
