"""A release's manifest: the fit that it serves, and the tables that hold it."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from thaw.runtime.plan import Command, TableRef
from thaw_core.data.hashing import seed_of
from thaw_core.format import FORMAT
from thaw_core.settings import Embed, Settings

PUBLIC = ("recommendations", "fallback", "item_vectors", "published")
"""The tables that Delta readers find under these names, in the order in which they change."""
RELEASED = "released/"
MANIFESTS = "releases"
LAST_MANIFEST = "release.json"
"""That of the last release whose every public table was committed."""


class ServingModel(BaseModel):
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
    id: str = ""
    """The fingerprint on its public tables. Format 1 has none."""
    command: Command
    fit: ServingModel
    last_event: datetime
    tables: dict[str, TableRef]

    @property
    def number(self) -> int:
        """The id as a number, which its public tables carry and which names its manifest."""
        return seed_of(self.id)

    def age(self, now: datetime) -> str:
        fit = self.fit
        return (
            f"The model is {(now - fit.fitted_at).days} days old: it was fitted on "
            f"{fit.fitted_at:%Y-%m-%d}, on events up to {fit.last_event:%Y-%m-%d}. The log now "
            f"runs {(self.last_event - fit.last_event).days} days past those, to "
            f"{self.last_event:%Y-%m-%d}."
        )
