"""A task: one stage's work, as the document that an engine is handed."""

import json
from typing import Any

from pydantic import BaseModel

from thaw_core.settings import Resources
from thaw_core.storage import StoredPath

FORMAT = 2
"""The version of the folders, tables and models that thaw writes. It reads earlier ones too."""


def stamp(stage: str, fingerprint: str) -> str:
    """What a Delta commit of thaw's records as its `userMetadata`."""
    return json.dumps({"format": FORMAT, "stage": stage, "fingerprint": fingerprint})


class Snapshot(BaseModel, frozen=True):
    """A Delta table at one version."""

    path: str
    version: int
    columns: tuple[str, ...] | None = None
    """If given, the others are not shown."""


class Task(BaseModel, frozen=True):
    stage: str
    params: dict[str, Any]
    """Everything besides the inputs that decides the result. A stage sees no other setting."""
    inputs: dict[str, Snapshot]
    outputs: dict[str, str]
    fingerprint: str
    scratch: str
    """A folder that outlives a crash, for checkpoints, finished parts and progress."""
    answers: str = ""
    """The table of all that the LLM has answered. It saves work, and decides no result."""
    known_vectors: list[str] = []
    """Tables of text vectors that may save work in the same way."""
    resources: Resources = Resources()
    """How the work is spread. It is not part of the fingerprint."""

    @property
    def stamp(self) -> str:
        return stamp(self.stage, self.fingerprint)

    def in_scratch(self, name: str) -> StoredPath:
        return StoredPath(self.scratch) / name
