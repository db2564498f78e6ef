"""The curve of cold against warm recall, from sums that add up over any parts of the moments."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from thaw_core.data.ragged import Ragged
from thaw_core.evaluation.metrics import ranks_in


def curve_sums(
    warm: NDArray,
    cold: NDArray,
    targets: Ragged,
    is_cold: NDArray[np.bool_],
    cold_counts: Iterable[NDArray],
) -> NDArray[np.int64]:
    """[points, 3, 2]: the cold slots, cold hits and warm hits, each with what it is a share of.

    Args:
        warm: [moments, K] warm items, best first, and padded with negative numbers.
        cold: The cold items likewise.
        targets: Each moment's true items.
        is_cold: For each item of the catalog.
        cold_counts: For each point, how many of each list's K slots go to cold items.
    """
    k, owners = warm.shape[1], targets.owners
    slots = np.minimum((warm >= 0).sum(axis=1) + (cold >= 0).sum(axis=1), k).sum()
    cold_queries = np.count_nonzero(is_cold[targets.values])
    warm_ranks, cold_ranks = ranks_in(warm, targets), ranks_in(cold, targets)
    return np.array(
        [
            [
                (counts.sum(), slots),
                (_hits(cold_ranks, counts[owners]), cold_queries),
                (_hits(warm_ranks, k - counts[owners]), len(owners) - cold_queries),
            ]
            for counts in cold_counts
        ]
    )


def curve_rows(levels: Sequence[float], sums: NDArray) -> Iterator[dict[str, float | None]]:
    """A row for each level. `sums` has one more point at its end, that of no boost."""
    *points, (earned, _, _) = (
        [part / whole if whole else None for part, whole in point] for point in sums.tolist()
    )
    for level, shares in zip(levels, points, strict=True):
        named = dict(zip(("cold_share", "cold_recall", "warm_recall"), shares, strict=True))
        yield {"level": level, **named, "earned_share": earned}


def _hits(ranks: NDArray, slots: NDArray) -> int:
    return int(np.count_nonzero((ranks > 0) & (ranks <= slots)))
