"""A model's configuration, and the metadata that is stored with it. Neither needs torch."""

from dataclasses import dataclass, field

from pydantic import BaseModel

from thaw_core.format import FORMAT
from thaw_core.settings import Split, Train


class Hyperparameters(BaseModel, frozen=True):
    """What validation chooses for a run, and what a refit then follows."""

    epochs: int
    preference_weight: float
    blend: dict[str, tuple[float, float]] | None = None
    """Of a blended run: each signal's weight for warm items and for cold items."""
    validation_ndcg: float | None = None
    """The NDCG@50 of this choice. None if validation had no query, so the defaults were used."""


@dataclass(frozen=True)
class ModelConfig:
    """Which model to fit, and with which settings."""

    run: str
    """A name in `thaw_core.settings.runs.RUNS`."""
    settings: Train = field(default_factory=Train)
    max_history: int = Split().max_history
    """How many of a history's latest events the model reads."""
    seed: int = 0
    choice: Hyperparameters | None = None
    """Hyperparameters to follow. Without them they are chosen on validation, if there is any."""
    fits_blend: bool = True
    """If False, a blended run keeps the prior blend, and is judged by its backbone."""


class ModelMetadata(BaseModel, frozen=True):
    """What a `model` table holds, as JSON in its `card` column."""

    format: int = FORMAT
    run: str
    settings: Train
    max_history: int
    choice: Hyperparameters
    trials: list[Hyperparameters] = []
    """The best result for each preference weight that validation tried."""
    files: str
    """The name of the folder that holds the model's state, inside the table's folder."""
