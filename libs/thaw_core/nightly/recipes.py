"""The signals of each run, before validation has fitted their weights or chosen among them."""

from itertools import product

from thaw_core.nightly.signals import (
    Buyers,
    Freshness,
    HasSold,
    LaunchDate,
    ModelScore,
    Neighbours,
    OwnPurchases,
    Sales,
    Signal,
    TitleSimilarity,
)
from thaw_core.settings.runs import RUNS

DEFAULT: list[Signal] = [
    ModelScore(weight=0.4, halved_at=10),
    TitleSimilarity(weight=3),
    Buyers(weight=1),
    Neighbours(weight=0.5),
    Sales(weight=0.3, half_life=2),
    Sales(weight=0.3, half_life=14, scale=10),
    Sales(weight=0.1, half_life=60),
    Sales(weight=0, half_life=None),
    HasSold(weight=0),
    Freshness(weight=0.5, half_life=1),
    Freshness(weight=0.5, half_life=5),
    Freshness(weight=0.5, half_life=30),
]
"""The weights are the prior, which holds where validation has too few queries to move them."""
REPEATS: list[Signal] = [
    OwnPurchases(weight=1, frequency=1, is_log=True),
    OwnPurchases(weight=0.5, half_life=3),
]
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
            return [
                [OwnPurchases(weight=1, frequency=1, half_life=orders), ties]
                for orders in (100, 30, 10, 3)
            ]
        case "item-knn":
            return [
                [Neighbours(weight=1, decay=decay, normalization=power), ties]
                for decay, power in product((0.8, 0.97), (0.5, 0.25, 0))
            ]
    if RUNS[run].blended:
        return [DEFAULT + REPEATS * allow_repeats]
    return [[ModelScore(weight=1)]]


def reads_neighbours(run: str) -> bool:
    return any(signal.reads_neighbours for signal in variants(run, False)[0])
