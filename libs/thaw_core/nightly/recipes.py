"""The signals of each run, before validation has fitted their weights or chosen among them."""

from itertools import product

from thaw_core.nightly.signals import (
    DEFAULT,
    REPEATS,
    LaunchDate,
    ModelScore,
    Neighbours,
    OwnPurchases,
    Sales,
    Signal,
)
from thaw_core.settings.runs import RUNS

_TRENDS = (7, 2, 14, 30, 60, 365)


def variants(run: str, allow_repeats: bool) -> list[list[Signal]]:
    """The sets of signals among which validation chooses. The first holds if it cannot.

    In a baseline, a signal with a small weight only settles the ties of the other.
    """
    ties = Sales(weight=1e-3, half_life=7)
    match run:
        case "popular":
            return [[Sales(weight=1, half_life=None)]]
        case "trending":
            return [[Sales(weight=1, half_life=days)] for days in _TRENDS]
        case "newest":
            return [[LaunchDate(weight=1), ties], [LaunchDate(weight=1)]]
        case "repeat":
            often = OwnPurchases(weight=10, is_recent=False)
            return [[often, OwnPurchases(weight=w, is_recent=True), ties] for w in (3, 0.1, 10, 30)]
        case "item-knn":
            return [
                [Neighbours(weight=1, steepness=steepness, normalization=power), ties]
                for steepness, power in product((1, 0.3), (0.5, 0.25, 0))
            ]
    if RUNS[run].blended:
        return [DEFAULT + REPEATS * allow_repeats]
    return [[ModelScore(weight=1)]]


def reads_neighbours(run: str) -> bool:
    return any(signal.reads_neighbours for signal in variants(run, False)[0])
