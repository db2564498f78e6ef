"""What variety costs: agreement and relevance at several diversities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thaw_core.settings.methods import TUNED, Way
from thaw_core.similarity.choices import Choices
from thaw_core.similarity.diversity import DRAWS, DiversityCalibrator
from thaw_core.similarity.exploring import Explorer
from thaw_core.similarity.index import HybridIndex

TARGETS = (1, 2, 3, 5, 7)


@dataclass(frozen=True)
class DiversityPoint:
    target: float
    level: float
    diversity: float
    relevance: float
    credit: NDArray[np.float64]
    """Of each task, averaged over the draws."""


def explored(methods: Sequence[str]) -> list[tuple[str, Way]]:
    """The curves to draw. `feedback` has none, since it is measured on held-out tasks alone."""
    others = [method for method in methods if method not in ("random", "feedback")]
    chosen = [method for method in methods if method in (*TUNED, "default")] or others[-1:]
    ways: tuple[Way, ...] = ("epsilon", "noise", "thompson")
    return [(m, way) for m in chosen for way in ways if way != "thompson" or m == "varct"]


def curve(explorer: Explorer, choices: Choices, referee: HybridIndex) -> list[DiversityPoint]:
    """Relevance is the `referee`'s score for what was drawn, as a share of the best to be had."""
    dial, points = DiversityCalibrator(explorer), []
    ideal = Explorer(referee, explorer.is_offered, explorer.seed).firsts(dial.sources, 1)
    most = max(float(referee.paired(dial.sources, ideal).mean()), 1e-9)
    for target in TARGETS:
        trial = dial.at(target)
        draws = trial.explorer.rescored(choices.sources, choices.candidates, DRAWS)
        relevance = float(referee.paired(dial.sources, trial.firsts).mean()) / most
        credit = np.mean([choices.credit(scores) for scores in draws], axis=0)
        points.append(
            DiversityPoint(target, trial.explorer.level, trial.diversity, relevance, credit)
        )
    return points
