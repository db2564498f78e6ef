"""Which of a file's columns is which of thaw's."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

from thaw_core.errors import InputError
from thaw_core.settings import Columns

Kind = Literal["interactions", "items"]

_ITEM = (
    *("item_id", "item", "product_id", "movie_id", "parent_asin", "asin", "sku"),
    *("article_id", "book_id", "track_id", "video_id", "content_id", "product"),
)
USUAL_NAMES: dict[Kind, dict[str, tuple[str, ...]]] = {
    "interactions": {
        "user_id": (
            *("user_id", "user", "customer_id", "reviewer_id"),
            *("visitor_id", "member_id", "client_id", "customer"),
        ),
        "item_id": _ITEM,
        "timestamp": (
            *("timestamp", "event_time", "unix_review_time", "datetime", "time", "date"),
            *("event_timestamp", "event_date", "order_date", "purchase_date", "created_at", "ts"),
        ),
        "event_type": ("event_type", "event", "event_name", "action", "behavior_type", "type"),
        "rating": ("rating", "overall", "stars"),
    },
    "items": {
        "item_id": (*_ITEM, "id"),
        "title": (
            *("title", "name", "product_name"),
            *("item_name", "product_title", "item_title", "movie_title"),
        ),
        "categories": ("categories", "category", "genres", "genre", "main_category"),
        "brand": ("brand", "store", "manufacturer"),
        "description": ("description", "product_description"),
        "launched_at": ("launched_at", "launch_date", "launch_time", "available_from"),
        "available": ("available", "is_available", "availability", "in_stock", "is_active"),
        "image": (
            *("image", "image_url", "im_url", "image_link", "images"),
            *("picture", "picture_url", "thumbnail", "poster"),
        ),
    },
}
NEEDED: dict[Kind, tuple[str, ...]] = {
    "interactions": ("user_id", "item_id", "timestamp"),
    "items": ("item_id", "title"),
}


def _plain(name: str) -> str:
    """RecBole writes a type after each name."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name).lower()


def match_columns(
    kind: Kind, file: str, header: Sequence[str], columns: Columns, needed: Collection[str]
) -> dict[str, int]:
    """The position in `header` of each of thaw's columns that the file has."""
    found = {}
    for column, usual in USUAL_NAMES[kind].items():
        setting = "catalog_item_id" if (kind, column) == ("items", "item_id") else column
        chosen = getattr(columns, setting)
        if chosen == "" and (column == "title" or column not in needed):
            continue
        candidates = [[i for i, name in enumerate(header) if name == chosen]] + [
            [i for i, name in enumerate(header) if _plain(name) == _plain(wanted)]
            for wanted in ([chosen] if chosen else usual)
        ]
        matches = next(filter(None, candidates), [])
        fix = f"name the right one with --set ingest.columns.{setting}=NAME."
        if len(matches) > 1:
            raise InputError(f"{file} has {len(matches)} columns for {column}: {fix}")
        if matches:
            found[column] = matches[0]
        elif chosen or column in needed:
            names = ", ".join(repr(name[:30]) for name in header[:12]) or "none"
            raise InputError(f"{file} has no {chosen or column} column (it has {names}): {fix}")
    return found
