"""Find the exploration level that gives a target diversity.

Diversity is the mean number of distinct items in ten draws of a list's first slot.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from thaw_core.similarity.exploring import Explorer

DRAWS = 10
SOURCES = 400
"""Diversity is measured on this many source items, each drawing from the whole catalog."""
TOLERANCE = 0.03
_MAX_TRIALS = 14


@dataclass(frozen=True)
class CalibrationTrial:
    """An explorer at one level, and what it drew."""

    explorer: Explorer
    first_slots: NDArray
    """[sources, DRAWS] items."""

    @property
    def diversity(self) -> float:
        return 1 + float((np.diff(np.sort(self.first_slots), axis=1) > 0).sum(axis=1).mean())


class DiversityCalibrator:
    """Search for the levels of one explorer. Every search reuses the trials of earlier ones."""

    def __init__(self, explorer: Explorer) -> None:
        self.explorer, self.sources = explorer, np.flatnonzero(explorer.is_eligible)[:SOURCES]
        greedy = replace(explorer, level=0.0)
        self.trials = [
            CalibrationTrial(greedy, greedy.draw_first_slots(self.sources, 1).repeat(DRAWS, axis=1))
        ]

    def calibrate(self, diversity: float) -> CalibrationTrial:
        """Return the trial that is nearest to this diversity. A small catalog may not reach it."""

        def error(trial: CalibrationTrial) -> float:
            return abs(trial.diversity - diversity)

        for _ in range(_MAX_TRIALS):
            level = self._next_level(diversity)
            tried = [trial.explorer.level for trial in self.trials]
            if min(map(error, self.trials)) <= TOLERANCE or level in tried:
                break
            explorer = replace(self.explorer, level=level)
            self.trials.append(
                CalibrationTrial(explorer, explorer.draw_first_slots(self.sources, DRAWS))
            )
        return min(self.trials, key=error)

    def _next_level(self, diversity: float) -> float:
        """Interpolate between the trials around the target, or go higher if none is above it."""
        points = sorted((trial.explorer.level, trial.diversity) for trial in self.trials)
        above = next((n for n, point in enumerate(points) if point[1] > diversity), None)
        if above is None:
            return 1.0 if self.explorer.strategy == "epsilon" else 3 * points[-1][0] or 0.3
        (low, least), (high, most) = points[above - 1], points[above]
        # Stay away from the bracket's ends, or the search converges slowly on a curved function.
        return low + (high - low) * float(np.clip((diversity - least) / (most - least), 0.1, 0.9))
