"""Settings for reading the log, the catalog and the users file."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from thaw_core.settings.section import Fraction, Section

PURCHASES = (
    *("purchase", "purchased", "buy", "bought", "order", "ordered", "transaction", "sale"),
    *("order completed", "completed order", "order placed", "placed order", "ordered product"),
    *("product purchased", "checkout completed"),
)

Header = Annotated[tuple[str, ...], Field(min_length=1, max_length=10_000)]
Quoting = Literal["standard", "none"]


class Columns(Section):
    """The input's column names, where they are not among the usual ones. "" is no column."""

    user_id: str | None = None
    item_id: str | None = None
    timestamp: str | None = None
    catalog_item_id: str | None = None
    users_user_id: str | None = None
    title: str | None = None
    categories: str | None = None
    launched_at: str | None = None
    brand: str | None = None
    description: str | None = None
    available: str | None = None
    event_type: str | None = None
    rating: str | None = None
    image: str | None = None
    quantity: str | None = None


class Ingest(Section):
    columns: Columns = Columns()
    item_columns: tuple[str, ...] = ()
    """Without a catalog, the log's columns to keep as attributes, besides brand and category."""
    max_rejected: Fraction = 0.05
    """The share of a file's rows that may be broken before the job stops."""
    max_unlisted: Fraction = 0.5
    """The share of events that may be on items that the catalog lacks."""
    log_header: Header | None = None
    """The column names of a log that has no header."""
    catalog_header: Header | None = None
    users_header: Header | None = None
    log_quoting: Quoting | None = None
    """Whether a CSV log's quotes enclose values. By default they do, unless they enclose rows."""
    catalog_quoting: Quoting | None = None
    users_quoting: Quoting | None = None
    guest_ids: tuple[str, ...] = ()
    """User ids that stand for a guest, besides the usual ones."""
    real_ids: tuple[str, ...] = ()
    """Ids that look like a missing value and are not."""
    exact_ids: bool = False
    """Take 17.0 and 1.5E+12 as ids that are meant so, and not as numbers."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """Of dates such as 01/02/2024, where the file's own dates do not tell."""
    time_unit: Literal["s", "ms", "us", "ns", "days"] | None = None
    """Of times that are numbers. `days` are a spreadsheet's."""
    time_zone: str | None = None
    """Of times with no offset, or with an abbreviation that several zones use. By default UTC."""

    @field_validator("guest_ids", "real_ids", mode="before")
    @classmethod
    def _as_text(cls, ids: object) -> object:
        return list(map(str, ids)) if isinstance(ids, list | tuple) else ids

    @field_validator("time_zone")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            return name if name is None else ZoneInfo(name).key
        except (KeyError, OSError, ValueError):
            raise ValueError("name a zone such as Europe/London") from None


class Events(Section):
    """What each type of event counts for."""

    targets: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """What is predicted. By default the PURCHASES if the log has any, and else every type."""
    history: tuple[str, ...] | None = None
    """What models read besides the targets. By default every type."""
    seen: tuple[str, ...] | None = None
    """What keeps an item out of the user's lists from then on. By default the targets."""
    returns: tuple[str, ...] | None = None
    """What gives a purchase back. By default the types that speak of a refund or the like."""
    min_rating: Annotated[float, Field(ge=-1e9, le=1e9)] | None = None
    """A row with a lower rating is neither target nor history, but its item is still seen."""

    @field_validator("targets", "history", "seen", "returns", mode="before")
    @classmethod
    def _lower(cls, types: object) -> object:
        return [str(name).lower() for name in types] if isinstance(types, list | tuple) else types
