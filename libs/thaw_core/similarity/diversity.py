"""Diversity, the number of distinct items in ten draws, and the level that gives a wanted one."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from thaw_core.similarity.exploring import Explorer

DRAWS = 10
SOURCES = 400
"""Diversity is measured on this many source items, each drawing from the whole catalog."""
TOLERANCE = 0.03
_TRIALS = 14


@dataclass(frozen=True)
class Trial:
    explorer: Explorer
    firsts: NDArray
    """[sources, DRAWS]"""

    @property
    def diversity(self) -> float:
        return 1 + float((np.diff(np.sort(self.firsts), axis=1) > 0).sum(axis=1).mean())


class DiversityCalibrator:
    """Finds levels for one way of exploring. Each search starts from all earlier trials."""

    def __init__(self, explorer: Explorer) -> None:
        self.explorer, self.sources = explorer, np.flatnonzero(explorer.is_offered)[:SOURCES]
        greedy = replace(explorer, level=0.0)
        self.trials = [Trial(greedy, greedy.firsts(self.sources, 1).repeat(DRAWS, axis=1))]

    def at(self, diversity: float) -> Trial:
        """The nearest that can be had: a small catalog has few items to draw."""

        def miss(trial: Trial) -> float:
            return abs(trial.diversity - diversity)

        for _ in range(_TRIALS):
            level = self._next_level(diversity)
            tried = [trial.explorer.level for trial in self.trials]
            if min(map(miss, self.trials)) <= TOLERANCE or level in tried:
                break
            explorer = replace(self.explorer, level=level)
            self.trials.append(Trial(explorer, explorer.firsts(self.sources, DRAWS)))
        return min(self.trials, key=miss)

    def _next_level(self, diversity: float) -> float:
        points = sorted((trial.explorer.level, trial.diversity) for trial in self.trials)
        above = next((n for n, point in enumerate(points) if point[1] > diversity), None)
        if above is None:
            return 1.0 if self.explorer.way == "epsilon" else 3 * points[-1][0] or 0.3
        (low, least), (high, most) = points[above - 1], points[above]
        # Never at the very edge, where a bent curve would have the search creep.
        return low + (high - low) * float(np.clip((diversity - least) / (most - least), 0.1, 0.9))
