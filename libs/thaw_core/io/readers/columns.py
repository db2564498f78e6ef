"""Matches a file's column names to thaw's."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Literal
from unicodedata import normalize

from thaw_core.errors import InputError
from thaw_core.settings import Columns

Kind = Literal["interactions", "items", "users"]

_USER = (
    *("user_id", "user", "customer_id", "reviewer_id"),
    *("visitor_id", "member_id", "client_id", "customer", "buyer_id"),
)
_ITEM = (
    *("item_id", "item", "product_id", "movie_id", "parent_asin", "asin", "sku"),
    *("article_id", "book_id", "track_id", "video_id", "content_id", "product"),
)
_CODES = ("stock_code", "product_code", "item_code", "product_sku", "lineitem_sku", "variant_sku")
_ITEM_NAMES = ("product_name", "item_name", "product_title", "item_title", "movie_title")
_CATEGORIES = ("categories", "category", "genres", "genre", "main_category", "product_category")
USUAL_NAMES: dict[Kind, dict[str, tuple[str, ...]]] = {
    "interactions": {
        "user_id": _USER,
        "item_id": (*_ITEM, *_CODES, "items.item_id"),
        "timestamp": (
            *("timestamp", "event_time", "unix_review_time", "datetime", "time", "date"),
            *("event_timestamp", "event_date", "order_date", "purchase_date", "created_at", "ts"),
            *("invoice_date", "transaction_date"),
        ),
        "event_type": (
            *("event_type", "event", "event_name", "action", "behavior_type", "type"),
            *("transaction_type", "interaction_type"),
        ),
        "rating": ("rating", "overall", "stars"),
        "quantity": ("quantity", "qty", "lineitem_quantity", "order_quantity", "items.quantity"),
        "title": (
            *(*_ITEM_NAMES, "lineitem_name", "items.item_name"),
            *("title", "product_description", "description"),
        ),
        "categories": _CATEGORIES,
        "brand": ("brand", "manufacturer"),
    },
    "items": {
        "item_id": (*_ITEM, "id", *_CODES),
        "title": ("title", "name", *_ITEM_NAMES),
        "categories": _CATEGORIES,
        "brand": ("brand", "store", "manufacturer", "vendor"),
        "description": ("description", "product_description", "body_html"),
        "launched_at": ("launched_at", "launch_date", "launch_time", "available_from"),
        "available": ("available", "is_available", "availability", "in_stock", "is_active"),
        "image": (
            *("image", "image_url", "im_url", "image_link", "images"),
            *("picture", "picture_url", "thumbnail", "poster", "image_src"),
        ),
        "product": ("handle",),
    },
    "users": {"user_id": (*_USER, "id")},
}
"""For each of thaw's columns, the names that files give it, in order of preference."""
NEEDED: dict[Kind, tuple[str, ...]] = {
    "interactions": ("user_id", "item_id", "timestamp"),
    "items": ("item_id", "title"),
    "users": ("user_id",),
}
LOG_TEXTS = ("title", "categories", "brand")
"""The item texts that are taken from the log when there is no catalog."""
DATE = "date"
"""The date column of a log that has the time of day in a separate column."""

_OWN_SETTINGS = {("items", "item_id"): "catalog_item_id", ("users", "user_id"): "users_user_id"}
_HINTS = {
    "user_id": ("user|cust|client|buyer|member|visitor|account|shopper|kund", "mail"),
    "item_id": ("sku|(item|prod|stock|art|variant).*(id|code|no|nr|num|ref)", "item|prod|art"),
    "timestamp": ("time|date|datum|when|created|day|ts$",),
    "title": ("title|titel|(item|prod).*name|label|desc", "name"),
    "event_type": ("type|event|action|kind",),
    "rating": ("rat|score|star",),
}
"""Patterns for the column to suggest in an error message, when no usual name matches."""
_NAMES_SHOWN = 40


class ColumnError(InputError):
    """A header lacks a needed column, or has several candidates for one."""

    def __init__(self, message: str, found: int = 0) -> None:
        super().__init__(message)
        self.found = found
        """How many of thaw's columns it does have."""


@lru_cache(2**12)
def normalize_name(name: str) -> str:
    """Strip a name of case, spaces, punctuation, and a RecBole type suffix such as `:token`."""
    return re.sub(r":(token|float)(_seq)?$|#\d+$|[\W_]", "", normalize("NFKC", name)).lower()


def deduplicate_names(header: Sequence[str]) -> tuple[str, ...]:
    """Make column names unique: a second `id` becomes `id#2`."""
    seen, names = Counter[str](), []
    for name in map(str.strip, header):
        seen[name] += 1
        names.append(f"{name}#{seen[name]}" if seen[name] > 1 else name)
    return tuple(names)


def match_columns(
    kind: Kind,
    file: str,
    header: Sequence[str],
    columns: Columns,
    needed: Collection[str],
    partitions: Sequence[str] = (),
) -> dict[str, str]:
    """Map each of thaw's columns to the file's name for it, by the settings or the usual names.

    `partitions` are the keys of folders such as day=1/, which supply columns that the file lacks.
    Raise one ColumnError that lists every missing or ambiguous column.
    """
    found, missing, ambiguous = {}, {}, {}
    for column, usual in USUAL_NAMES[kind].items():
        setting = _OWN_SETTINGS.get((kind, column), column)
        configured = getattr(columns, setting, None)
        if kind == "users" and columns.user_id:
            usual = (columns.user_id, *usual)
        if configured == "" and (column == "title" or column not in needed):
            continue
        # A log's item texts are optional, unless there is no catalog.
        is_optional = kind == "interactions" and column in LOG_TEXTS and "title" not in needed
        if (kind, column) == ("interactions", "title") and _is_review_log(header):
            usual = _ITEM_NAMES
        matches = _find_matches(header, configured, usual) or _find_matches(
            partitions, configured, usual
        )
        if len(matches) == 1:
            found[column] = matches[0]
        elif matches and not is_optional:
            ambiguous[setting] = matches
        elif (configured or column in needed) and not is_optional:
            missing[setting] = configured or column
    if missing or ambiguous:
        message = _describe_error(kind, file, header, set(found.values()), missing, ambiguous)
        raise ColumnError(message, len(found) + len(ambiguous))
    if "timestamp" in found and not columns.timestamp:
        found |= _pair_date_and_time(found["timestamp"], [*partitions, *header])
    return found


def other_item_columns(header: Sequence[str], used: str) -> list[str]:
    """List a catalog's columns, other than `used`, that may hold item ids."""
    usual = set(map(normalize_name, USUAL_NAMES["items"]["item_id"]))
    return [name for name in header if name != used and normalize_name(name) in usual]


def _find_matches(header: Sequence[str], configured: str | None, usual: Sequence[str]) -> list[str]:
    if configured and configured in header:
        return [configured]
    for wanted in map(normalize_name, [configured] if configured else usual):
        if matches := [name for name in header if normalize_name(name) == wanted]:
            return [name for name in matches if "." not in name] or matches
    return []


def _is_review_log(header: Sequence[str]) -> bool:
    """Tell whether the log holds reviews, whose `title` is a headline and not the item's title."""
    return not {"text", "reviewtext", "review"}.isdisjoint(map(normalize_name, header))


def _pair_date_and_time(name: str, header: Sequence[str]) -> dict[str, str]:
    """Find separate date and time columns, such as `order_date` and `order_time`.

    A column named just `time` may be a duration, so it is paired with any date column.
    """
    stem, names = normalize_name(name)[:-4], {normalize_name(other): other for other in header}
    date, time = names.get(f"{stem}date"), names.get(f"{stem}time")
    if not date and normalize_name(name) == "time":
        usual = map(normalize_name, USUAL_NAMES["interactions"]["timestamp"])
        date = next((names[other] for other in usual if other in names.keys() - {"time"}), None)
    return {DATE: date, "timestamp": time} if date and time and name in (date, time) else {}


def _describe_error(
    kind: Kind,
    file: str,
    header: Sequence[str],
    taken: set[str],
    missing: dict[str, str],
    ambiguous: dict[str, list[str]],
) -> str:
    """Build the error message, with a `--set` line that guesses the right columns."""
    problems, guesses = [], {setting: names[0] for setting, names in ambiguous.items()}
    if missing:
        *others, last = missing.values()
        names = ", ".join(repr(name[:40]) for name in header[:_NAMES_SHOWN]) or "none"
        missing_text = f"{', '.join(others)} or {last}" if others else last
        problems.append(f"no {missing_text} column (it has {names})")
    for setting, matches in ambiguous.items():
        problems.append(f"{len(matches)} columns for {setting} ({', '.join(map(repr, matches))})")
    for setting in missing:
        free = [name for name in header if name not in {*taken, *guesses.values()}]
        hints = _HINTS.get(re.sub("^(catalog|users)_", "", setting), ())
        likely = (name for hint in hints for name in free if re.search(hint, normalize_name(name)))
        guesses[setting] = next(likely, "NAME")
    line = " ".join(
        "--set " + shlex.quote(f"ingest.columns.{setting}={name}")
        for setting, name in guesses.items()
    )
    other = ""
    if kind == "interactions" and "title" in missing:
        other = "give a catalog with --items, or go without titles (ingest.columns.title=''), or "
    return f"{file} has {' and '.join(problems)}: {other}name each, as in {line}"
