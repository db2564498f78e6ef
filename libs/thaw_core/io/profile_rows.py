"""The names of the rows in ingest's `profile` table. They are stored and public."""

EVENTS = "events"
TARGETS = "targets"
USERS = "users"
FIRST_EVENT = "first event"
"""In microseconds since 1970, as is LAST_EVENT."""
LAST_EVENT = "last event"
GUEST_EVENTS = "guest events"
TARGET_TYPES = "target types"
"""How many of the log's event types are targets. It is absent if every type is one."""

ITEMS = "items"
UNTITLED_ITEMS = "items without a title"
DATED_ITEMS = "items with a launch date"
UNAVAILABLE_ITEMS = "unavailable items"
UNLISTED_EVENTS = "events on unlisted items"

# Templates. `kind` is "interactions" or "items".
INPUT_ROWS = "{kind} rows"
DROPPED = "{kind} dropped: {reason}"
UNREADABLE = "{kind} with an unreadable {column}"
TYPE_PREFIX = "rows of type "
"""Followed by an event type."""

# Flags, 0 or 1, that store `InferredRules`.
CATALOG_FROM_LOG = "the catalog is taken from the log"
DATE_ORDER = "{kind} dates are in the order {order}"
IS_GUEST = "the user_id {user} is a guest"
ITEM_FIRST = "the item comes before the user"
KEEPS_FLOAT_IDS = "ids keep a final .0"
