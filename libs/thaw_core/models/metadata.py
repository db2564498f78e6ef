"""A model's card: what it is, and what validation chose for it. Reading one needs no torch."""

from pydantic import BaseModel

from thaw_core.format import FORMAT
from thaw_core.settings import Train


class Hyperparameters(BaseModel, frozen=True):
    epochs: int
    preference_weight: float
    blend: dict[str, tuple[float, float]] | None = None
    validation_ndcg: float | None = None
    """What the choice scored. None if validation had no query, and these are the defaults."""


class ModelMetadata(BaseModel, frozen=True):
    format: int = FORMAT
    run: str
    settings: Train
    max_history: int
    choice: Hyperparameters
    trials: list[Hyperparameters] = []
    """The best of each preference weight that validation tried."""
    files: str
    """The folder of the weights, within the table's."""
