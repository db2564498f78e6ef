"""The stages, in the order in which they run."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Stage:
    engine: Literal["spark", "ray", "none"]
    version: int
    """Part of the fingerprint. Raise it with any change to what the stage computes."""
    package: str = "thaw"
    """Where its module is, if it needs no engine."""


_WITH_A_LOG = {
    "ingest": Stage("spark", 3),
    "continuity": Stage("spark", 1),
    "split": Stage("spark", 3),
    "embed": Stage("ray", 2),
    "sample": Stage("spark", 2),
    "audit": Stage("ray", 2),
    "judge": Stage("ray", 3),
    "train": Stage("ray", 4),
    "audience": Stage("spark", 2),
    "encode": Stage("ray", 2),
    "rank": Stage("spark", 1),
    "evaluate": Stage("spark", 1),
    "report": Stage("none", 1),
    "publish": Stage("spark", 2),
    "release": Stage("none", 1, "thaw.serving"),
}
_WITHOUT_A_LOG = {
    "judgments": Stage("none", 2, "thaw.similarity"),
    "tune": Stage("ray", 1),
    "represent": Stage("ray", 1),
    "similar": Stage("spark", 2),
    "propose": Stage("none", 1, "thaw.similarity"),
    "agreement": Stage("spark", 2),
    "summary": Stage("none", 2, "thaw.similarity"),
}
STAGES = _WITH_A_LOG | _WITHOUT_A_LOG
_OF_SERVING = ("continuity", "audience", "publish", "release")
OF_A_BACKTEST = tuple(name for name in _WITH_A_LOG if name not in _OF_SERVING)
PLAN = "plan"
UNTIL = (PLAN, *OF_A_BACKTEST, "validate")
"""Where a backtest can stop."""
