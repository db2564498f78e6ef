"""The stages, in the order in which they run."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Stage:
    engine: Literal["spark", "ray", "none"]
    version: int
    """Part of the fingerprint. Raise it with any change to what the stage computes."""


STAGES = {
    "ingest": Stage("spark", 1),
    "split": Stage("spark", 1),
    "embed": Stage("ray", 1),
    "sample": Stage("spark", 1),
    "judge": Stage("ray", 1),
    "train": Stage("ray", 1),
    "encode": Stage("ray", 1),
    "rank": Stage("spark", 1),
    "evaluate": Stage("spark", 1),
    "report": Stage("none", 1),
}
UNTIL = (*STAGES, "validate")
