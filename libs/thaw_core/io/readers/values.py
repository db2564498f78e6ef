"""Parses one cell as a text, a number, a flag or a picture. An unusable cell gives None."""

import html
import re
from collections.abc import Iterator
from unicodedata import normalize

from thaw_core.io.readers.batches import NESTED, as_string, parse_nested
from thaw_core.io.readers.columns import normalize_name
from thaw_core.io.readers.ids import NULL_MARKERS

TEXT_COLUMNS = ("title", "categories", "brand", "description")
TEXT_LENGTH = 1000
BLANKS = frozenset([*NULL_MARKERS, "N/A", "n/a", "nan", "NaT", "#REF!", "#VALUE!", "#DIV/0!"])
"""What stands for a missing value in a column that is no id."""

_NESTED = re.compile(NESTED, re.DOTALL)
_NAME_KEYS = ("name", "title", "label", "rendered", "text", "value", "default", "en")
_LANGUAGE = re.compile(r"(?!id$)[a-z]{2}([-_][A-Za-z]{2})?")
_FORMATTING = re.compile(
    r"<style\b.*?(?:</style\s*>|\Z)|<!--.*?(?:-->|\Z)"
    r"|</?(?:a|b|br|div|em|font|h[1-6]|hr|i|img|li|ol|p|small|span|strong|sub|sup|t[dhr]|table|u|ul)"
    r"(?:\s[^<>]*+|/)?>|data:[\w/+.-]++;base64,[\w+/=]*+|\x1b\[[\d;]*+m",
    re.IGNORECASE | re.DOTALL,
)
# Removed from descriptions only: a title may really contain <script> or {placeholder}.
_PAGE_MARKUP = re.compile(
    r"<(script|svg|head|noscript)\b.*?(?:</\1\s*>|\Z)|<[/!?]?[a-z][\w:-]*+(?:\s[^<>]*+|/)?>"
    r"|@media\b[^{}<]{0,200}+\{"
    r"|(?:(?<![^\s{}>])(?:[.#@][a-z]|(?:body|div|h\d|img|li|table|td|ul)(?=[.#:]|\s*\{)|[ap](?=\s*\{))"
    r"[^{}<]{0,200}+)?\{\s*+[a-z-]++\s*+:[^{}]*+\}[\s}]*+"
    r"|(?<![\w+/])[a-z\d+/]{120,}+=*",
    re.IGNORECASE | re.DOTALL,
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_YES = {
    *("true", "t", "yes", "y", "available", "instock", "active", "limitedavailability"),
    *("backorder", "onbackorder", "backordered", "preorder", "presale", "lowstock", "onlineonly"),
}
_NO = {
    *("false", "f", "no", "n", "unavailable", "outofstock", "soldout", "inactive", "discontinued"),
    *("notavailable", "notinstock", "nostock", "archived", "draft"),
}


def read_text(text: str, is_html_page: bool = False) -> str | None:
    """Convert a cell to one line of plain text. A list is joined, and an object gives its name.

    With `is_html_page`, scripts, CSS and all other tags are removed too.
    """
    if _NESTED.match(text) and isinstance(nested := parse_nested(text), list | dict):
        text = ", ".join(_names(nested))
    if "&" in text:  # an entity needs its semicolon, or "Salt&notes" would lose its "&not"
        text = re.sub(r"&#?\w{1,32};", lambda entity: html.unescape(entity[0]), text)
    text = _FORMATTING.sub(" ", text)
    text = _PAGE_MARKUP.sub(" ", text) if is_html_page else text
    words = _CONTROL.sub(" ", normalize("NFC", text)).split()
    return " ".join(words)[:TEXT_LENGTH].rstrip() or None


def _names(value: object, depth: int = 8) -> Iterator[str]:
    """Yield the texts in a nested value. An object gives its name, or else its English text."""
    if isinstance(value, dict):
        keys = {str(key).lower(): key for key, inner in value.items() if inner}
        languages = sorted(filter(_LANGUAGE.fullmatch, keys), key=lambda k: (k[:2] != "en", k))
        names = [key for key in keys if key.endswith("name")]
        wanted = [key for key in (*_NAME_KEYS, *names, *languages) if key in keys]
        value = [value[keys[key]] for key in wanted[:1]]
    if not isinstance(value, list | tuple):
        yield from filter(None, [as_string(value)])
    elif depth:
        for entry in value:
            yield from _names(entry, depth - 1)


def read_number(text: str) -> float | None:
    """Parse 4,5 as 4.5, 3 pcs as 3, and (2) and 2- as -2. For 1,500 only the sign is reliable."""
    text = "".join(normalize("NFKC", text[:40]).split()).replace("\u2212", "-")
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text).replace(",", ".")
    text = text.replace(".", "", text.count(".") - 1)
    found = re.fullmatch(r"([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?)[A-Za-z]*", text)
    return float(found[1]) if found else None


def read_flag(text: str) -> bool | None:
    """Parse availability from a word, a schema.org URL or a stock count."""
    word = normalize_name(text[:80].rpartition("schema.org/")[2])
    if word in _YES or word in _NO:
        return word in _YES
    number = read_number(text)
    return None if number is None else number > 0


def read_picture(text: str) -> str | None:
    """Return the first URL in a cell, or else the cell if it is the name of an image file."""
    start = text[: 2 * TEXT_LENGTH]
    if address := re.search(r"""https?://[^\s"'<>|]*[^\s"'<>|,;}\]]""", start):
        return address[0]
    return start if re.search(r"(?i)\.(avif|gif|jpe?g|png|webp)$", start) else None
