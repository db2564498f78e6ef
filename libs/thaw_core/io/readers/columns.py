"""Which of a file's columns is which of thaw's."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Literal
from unicodedata import normalize

from thaw_core.errors import InputError
from thaw_core.settings import Columns

Kind = Literal["interactions", "items"]

_ITEM = (
    *("item_id", "item", "product_id", "movie_id", "parent_asin", "asin", "sku"),
    *("article_id", "book_id", "track_id", "video_id", "content_id", "product"),
)
_CODES = ("stock_code", "product_code", "item_code", "product_sku", "lineitem_sku", "variant_sku")
_ITEM_NAMES = ("product_name", "item_name", "product_title", "item_title", "movie_title")
_CATEGORIES = ("categories", "category", "genres", "genre", "main_category", "product_category")
USUAL_NAMES: dict[Kind, dict[str, tuple[str, ...]]] = {
    "interactions": {
        "user_id": (
            *("user_id", "user", "customer_id", "reviewer_id"),
            *("visitor_id", "member_id", "client_id", "customer", "buyer_id"),
        ),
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
}
NEEDED: dict[Kind, tuple[str, ...]] = {
    "interactions": ("user_id", "item_id", "timestamp"),
    "items": ("item_id", "title"),
}
LOG_TEXTS = ("title", "categories", "brand")
"""What a log can tell of its items, where there is no catalog."""
DATE = "date"
"""The day, in a log that has the time of day in another column."""

_HINTS = {
    "user_id": ("user|cust|client|buyer|member|visitor|account|shopper|kund", "mail"),
    "item_id": ("sku|(item|prod|stock|art|variant).*(id|code|no|nr|num|ref)", "item|prod|art"),
    "timestamp": ("time|date|datum|when|created|day|ts$",),
    "title": ("title|titel|(item|prod).*name|label|desc", "name"),
    "event_type": ("type|event|action|kind",),
    "rating": ("rat|score|star",),
}
_NAMES_SHOWN = 40


class ColumnError(InputError):
    """A header lacks a needed column, or has two for one."""

    def __init__(self, message: str, found: int = 0) -> None:
        super().__init__(message)
        self.found = found
        """How many of thaw's columns it does have."""


@lru_cache(2**12)
def plain(name: str) -> str:
    """A name without case, spaces and punctuation, or the type that RecBole writes after it."""
    return re.sub(r":(token|float)(_seq)?$|#\d+$|[\W_]", "", normalize("NFKC", name)).lower()


def numbered(header: Sequence[str]) -> tuple[str, ...]:
    """Give each column a name of its own: a second `id` is `id#2`."""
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
    """Find the file's name for each of thaw's columns. Raise one error for all that is amiss.

    A folder's `partitions` stand in for the columns that the file itself lacks.
    """
    found, missing, doubled = {}, {}, {}
    for column, usual in USUAL_NAMES[kind].items():
        setting = "catalog_item_id" if (kind, column) == ("items", "item_id") else column
        chosen = getattr(columns, setting, None)
        if chosen == "" and (column == "title" or column not in needed):
            continue
        # A log's texts are an extra, unless it has to stand in for the catalog.
        is_extra = kind == "interactions" and column in LOG_TEXTS and "title" not in needed
        if (kind, column) == ("interactions", "title") and _is_of_reviews(header):
            usual = _ITEM_NAMES
        matches = _matches(header, chosen, usual) or _matches(partitions, chosen, usual)
        if len(matches) == 1:
            found[column] = matches[0]
        elif matches and not is_extra:
            doubled[setting] = matches
        elif (chosen or column in needed) and not is_extra:
            missing[setting] = chosen or column
    if missing or doubled:
        message = _message(kind, file, header, set(found.values()), missing, doubled)
        raise ColumnError(message, len(found) + len(doubled))
    if "timestamp" in found and not columns.timestamp:
        found |= _date_and_time(found["timestamp"], [*partitions, *header])
    return found


def other_item_columns(header: Sequence[str], used: str) -> list[str]:
    """The other columns of a catalog that may hold its ids."""
    usual = set(map(plain, USUAL_NAMES["items"]["item_id"]))
    return [name for name in header if name != used and plain(name) in usual]


def _matches(header: Sequence[str], chosen: str | None, usual: Sequence[str]) -> list[str]:
    if chosen and chosen in header:
        return [chosen]
    for wanted in map(plain, [chosen] if chosen else usual):
        if matches := [name for name in header if plain(name) == wanted]:
            return [name for name in matches if "." not in name] or matches
    return []


def _is_of_reviews(header: Sequence[str]) -> bool:
    """A review's `title` is its headline."""
    return not {"text", "reviewtext", "review"}.isdisjoint(map(plain, header))


def _date_and_time(name: str, header: Sequence[str]) -> dict[str, str]:
    """Pair `order_date` with `order_time`. A bare `time` may be a duration, so any date will do."""
    stem, names = plain(name)[:-4], {plain(other): other for other in header}
    date, time = names.get(f"{stem}date"), names.get(f"{stem}time")
    if not date and plain(name) == "time":
        usual = map(plain, USUAL_NAMES["interactions"]["timestamp"])
        date = next((names[other] for other in usual if other in names.keys() - {"time"}), None)
    return {DATE: date, "timestamp": time} if date and time and name in (date, time) else {}


def _message(
    kind: Kind,
    file: str,
    header: Sequence[str],
    taken: set[str],
    missing: dict[str, str],
    doubled: dict[str, list[str]],
) -> str:
    faults, guesses = [], {setting: names[0] for setting, names in doubled.items()}
    if missing:
        *others, last = missing.values()
        names = ", ".join(repr(name[:40]) for name in header[:_NAMES_SHOWN]) or "none"
        lacked = f"{', '.join(others)} or {last}" if others else last
        faults.append(f"no {lacked} column (it has {names})")
    for setting, matches in doubled.items():
        faults.append(f"{len(matches)} columns for {setting} ({', '.join(map(repr, matches))})")
    for setting in missing:
        free = [name for name in header if name not in {*taken, *guesses.values()}]
        hints = _HINTS.get(setting.removeprefix("catalog_"), ())
        likely = (name for hint in hints for name in free if re.search(hint, plain(name)))
        guesses[setting] = next(likely, "NAME")
    line = " ".join(
        "--set " + shlex.quote(f"ingest.columns.{setting}={name}")
        for setting, name in guesses.items()
    )
    other = ""
    if kind == "interactions" and "title" in missing:
        other = "give a catalog with --items, or go without titles (ingest.columns.title=''), or "
    return f"{file} has {' and '.join(faults)}: {other}name each, as in {line}"
