"""Settings for reading the log and the catalog."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    field_validator,
)

from thaw_core.settings.section import Fraction, Section

PURCHASES = ("purchase", "purchased", "buy", "bought", "order", "ordered", "transaction", "sale")


class Columns(Section):
    """The input's column names, where they are not among the usual ones. "" is no column."""

    user_id: str | None = None
    item_id: str | None = None
    timestamp: str | None = None
    catalog_item_id: str | None = None
    title: str | None = None
    categories: str | None = None
    launched_at: str | None = None
    brand: str | None = None
    description: str | None = None
    available: str | None = None
    event_type: str | None = None
    rating: str | None = None
    image: str | None = None


class Ingest(Section):
    columns: Columns = Columns()
    max_rejected: Fraction = 0.05
    """The share of a file's rows that may be broken before the job stops."""
    max_unlisted: Fraction = 0.5
    """The share of events that may be on items that the catalog lacks."""
    log_header: tuple[str, ...] | None = None
    """The column names of a log that has no header."""
    catalog_header: tuple[str, ...] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """Of dates such as 01/02/2024, where the file's own dates do not tell."""
    time_unit: Literal["s", "ms", "us", "ns", "days"] | None = None
    """Of times that are numbers. `days` are a spreadsheet's."""


class Events(Section):
    """What each type of event counts for."""

    targets: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """What is predicted. By default the PURCHASES if the log has any, and else every type."""
    history: tuple[str, ...] | None = None
    """What models read besides the targets. By default every type."""
    seen: tuple[str, ...] | None = None
    """What keeps an item out of the user's lists from then on. By default the targets."""
    min_rating: float | None = None
    """A row with a lower rating is neither target nor history, but its item is still seen."""

    @field_validator("targets", "history", "seen", mode="before")
    @classmethod
    def _lower(cls, types: object) -> object:
        return [str(name).lower() for name in types] if isinstance(types, list | tuple) else types
