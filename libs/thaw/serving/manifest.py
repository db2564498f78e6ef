"""A release's manifest: the fit that it serves, and the tables that hold it."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, model_validator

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


def without_old_default(settings: Settings) -> Settings:
    """Formats 1 and 2 stored 0.1 for an unset `exposure.max_warm_loss`, which is now a limit."""
    if settings.exposure.max_warm_loss != 0.1:
        return settings
    exposure = settings.exposure.model_copy(update={"max_warm_loss": None})
    return settings.model_copy(update={"exposure": exposure})


class ServingModel(BaseModel):
    """What `recommend` decided, and every refresh keeps."""

    run: str
    settings: Settings
    embed: Embed
    """With the exact revision, which the model's weights go with."""
    targets: tuple[str, ...] | None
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
    now: datetime | None = None
    """The present that the user set for this release, if they did."""
    settings: Settings | None = None
    """Those of its own command, which in a refresh may differ from the fit's."""
    published_at: datetime | None = None

    @model_validator(mode="after")
    def _without_the_old_default(self) -> Self:
        """A release with no ranker is of format 1 or 2."""
        if "ranker" not in self.tables:
            self.fit.settings = without_old_default(self.fit.settings)
        return self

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
