"""A model's card: what it is, and what validation chose for it. Reading one needs no torch."""

from typing import Self

from pydantic import BaseModel

from thaw_core import tables
from thaw_core.settings import Train
from thaw_core.tasks import FORMAT, Snapshot


class Choice(BaseModel, frozen=True):
    epochs: int
    preference_weight: float
    blend: dict[str, tuple[float, float]] | None = None
    validation_ndcg: float | None = None
    """What the choice scored. None if validation had no query, and these are the defaults."""


class Card(BaseModel, frozen=True):
    format: int = FORMAT
    run: str
    settings: Train
    max_history: int
    choice: Choice
    trials: list[Choice] = []
    """The best of each preference weight that validation tried."""
    files: str
    """The folder of the weights, within the table's."""

    @classmethod
    def read(cls, model: Snapshot) -> Self:
        return cls.model_validate_json(tables.read(model)["card"][0].as_py())
