"""Diversity curves: how agreement and relevance fall as lists become more diverse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thaw_core.settings.methods import TUNED, Exploration
from thaw_core.similarity.choices import Choices
from thaw_core.similarity.diversity import DRAWS, DiversityCalibrator
from thaw_core.similarity.exploring import Explorer
from thaw_core.similarity.index import HybridIndex

TARGET_DIVERSITIES = (1, 2, 3, 5, 7)


@dataclass(frozen=True)
class DiversityPoint:
    """One point of a curve: the target diversity, the level found for it, and the results."""

    target: float
    level: float
    diversity: float
    relevance: float
    credit: NDArray[np.float64]
    """Each task's agreement credit, averaged over the draws."""


def select_curves(methods: Sequence[str]) -> list[tuple[str, Exploration]]:
    """Return the (method, exploration strategy) pairs that get a curve.

    `feedback` gets none, because it can be measured only on held-out tasks.
    """
    others = [method for method in methods if method not in ("random", "feedback")]
    chosen = [method for method in methods if method in (*TUNED, "default")] or others[-1:]
    strategies: tuple[Exploration, ...] = ("epsilon", "noise", "thompson")
    return [
        (m, strategy)
        for m in chosen
        for strategy in strategies
        if strategy != "thompson" or m == "varct"
    ]


def diversity_curve(
    explorer: Explorer, choices: Choices, reference: HybridIndex
) -> list[DiversityPoint]:
    """Measure an explorer at each target diversity.

    Relevance is the mean score that `reference` gives the drawn items, as a share of the mean of
    its own top scores.
    """
    calibrator, points = DiversityCalibrator(explorer), []
    ideal = Explorer(reference, explorer.is_eligible, explorer.seed).draw_first_slots(
        calibrator.sources, 1
    )
    best_relevance = max(float(reference.score_pairs(calibrator.sources, ideal).mean()), 1e-9)
    for target in TARGET_DIVERSITIES:
        trial = calibrator.calibrate(target)
        draws = trial.explorer.draw_scores(choices.sources, choices.candidates, DRAWS)
        relevance = (
            float(reference.score_pairs(calibrator.sources, trial.first_slots).mean())
            / best_relevance
        )
        credit = np.mean([choices.credit(scores) for scores in draws], axis=0)
        points.append(
            DiversityPoint(target, trial.explorer.level, trial.diversity, relevance, credit)
        )
    return points
