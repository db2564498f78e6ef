"""What was last published in a folder, and the versions of the tables that it came from.

It is replaced only after a command has ended well. So a refresh, an export and the loader all
see one consistent state, whatever a failed command has left in the tables.
"""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from thaw.plan import Command
from thaw_core.settings import Embed, Settings
from thaw_core.tasks import FORMAT

Version = tuple[str, int]
"""A table's name and one of its versions."""

PUBLISHED = ("recommendations", "fallback", "item_vectors", "user_vectors", "published")


class Fit(BaseModel):
    """What `recommend` decided, and every refresh keeps."""

    run: str
    settings: Settings
    embed: Embed
    """With the exact revision, which the model's weights go with."""
    targets: tuple[str, ...] | None
    curve: list[dict[str, Any]]
    """What each level of exposure cost on validation."""
    fitted_at: datetime
    last_event: datetime


class Release(BaseModel):
    format: int = FORMAT
    command: Command
    fit: Fit
    last_event: datetime
    tables: dict[str, Version]

    def age(self, now: datetime) -> str:
        fit = self.fit
        return (
            f"The model is {(now - fit.fitted_at).days} days old: it was fitted on "
            f"{fit.fitted_at:%Y-%m-%d}, on events up to {fit.last_event:%Y-%m-%d}. The log now "
            f"runs {(self.last_event - fit.last_event).days} days past those."
        )
