"""Which new items to try on which users.

Sales signals alone would bury an item that nobody has bought. So some slots go to the items with
the least evidence, each shown to the users whom it fits better than it fits the typical user.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.items import ItemStatistics
from thaw_core.nightly.scoring import BatchScorer, Scores, Term
from thaw_core.nightly.signals import ModelScore, TitleSimilarity
from thaw_core.ranking.topk import TILE_SCORES, TopK

FIT = (Term(ModelScore(weight=1), 0.4), Term(TitleSimilarity(weight=1), 3.0))
"""An item's fit to a user is this sum of the trained model's score and the title cosine."""
FIRST_REACH, MAX_REACH = 0.2, 0.25
"""The share of users on whom an item may be tried: before its first sale, and ever."""
REACH_FADING = 0.4
"""The reach of an unsold item fades as this power of its need."""
MOST_CREDIT = 1.5
"""An item that is selling claims trials this much more than an unsold one, and so does not drop
at its first sale. The claim halves every two days without another."""
TAPER_DAYS = 10
"""From an item's first sale on, its need for trials halves in so many days, as evidence comes."""
LEAST_NEED = 1e-3
_REACHES = MAX_REACH * 0.5 ** np.arange(9)


def fit_scorer(batch: RequestBatch, items: ItemStatistics) -> BatchScorer:
    return BatchScorer(FIT, batch, items, np.broadcast_to(0.0, items.features.size))


@dataclass(frozen=True)
class Trials:
    """One refresh's items to try. Every array but `pool` has an entry for each item."""

    pool: NDArray[np.int32]
    offsets: NDArray[np.float64]
    """An item's priority for a user is its fit plus this. Outside the pool it is minus infinity."""
    least_fits: NDArray[np.float64]
    """An item is tried only on users whom it fits better than this."""
    bonuses: NDArray[np.float64] | None
    """For an exact share: added to a priority that is above zero."""

    def picks(self, fit: BatchScorer, k: int, columns: NDArray | None = None) -> TopK:
        """Each request's k best items to try, by priority, of the pool or of its own `columns`."""
        columns = self.pool if columns is None else columns
        fits = fit.sums(columns)
        priority = fits + self.offsets[columns]
        if self.bonuses is not None:
            priority += self.bonuses[columns] * (priority > 0)
        values = np.where(fits > self.least_fits[columns], priority, -np.inf).astype(np.float32)
        return Scores.masked(values, columns, fit.batch, fit.items).top(k)


class TrialSelector:
    """Works out which items need trials, at each refresh.

    Args:
        items: The statistics, which may be added to later.
        new_days: After so many days with no sale, an item's need for trials has fallen to a third.
        also: More items that `tonight` may be asked to choose among.
    """

    def __init__(self, items: ItemStatistics, new_days: float, also: NDArray[np.bool_]) -> None:
        self.items, self.new_days = items, new_days
        # Uncertainty only falls as time passes, so no other item joins the pool later.
        is_wanted = (MOST_CREDIT * self._uncertainty() > LEAST_NEED) | also
        self.pool = np.flatnonzero(is_wanted & items.features.is_listable).astype(np.int32)
        self._typical_fit = np.zeros(len(self.pool))
        self._thresholds = np.zeros((len(self.pool), len(_REACHES)))
        if typical := items.features.typical_requests:
            scorer, step = fit_scorer(typical, items), TILE_SCORES // 8 // len(typical)
            places = (1 - _REACHES) * (len(typical) - 1)
            lower, upper = np.floor(places).astype(int), np.ceil(places).astype(int)
            for part in (slice(n, n + step) for n in range(0, len(self.pool), step)):
                fits = np.sort(scorer.sums(self.pool[part]).T.copy(), axis=1).astype(np.float64)
                low, high, best = fits[:, lower], fits[:, upper], fits[:, -1]
                self._thresholds[part] = low + (places - lower) * (high - low)
                self._typical_fit[part] = best + np.log(np.exp(fits - best[:, None]).mean(axis=1))

    def tonight(self, is_allowed: NDArray[np.bool_], among: NDArray[np.bool_] | None) -> Trials:
        """The trials under the statistics as they are now.

        Args:
            is_allowed: What the rules allow.
            among: If given, the items to choose from, and their reach is not limited.
        """
        need, size = self._need(), self.items.features.size
        is_wanted = (need > LEAST_NEED if among is None else among) & is_allowed
        rows = np.flatnonzero(is_wanted[self.pool])
        pool, offsets, least_fits = self.pool[rows], *np.full((2, size), -np.inf)
        offsets[pool] = -self._typical_fit[rows]
        if among is not None:  # need counts only where an item fits, or it would take every slot
            return Trials(pool, offsets, least_fits, need)
        offsets[pool] += np.log(need[pool])
        least_fits[pool] = self._least_fits(rows, need[pool])
        return Trials(pool, offsets, least_fits, None)

    def _fading(self) -> NDArray:
        return self.new_days / (self.new_days + 2 * self.items.days_on_sale + 1e-9)

    def _need(self) -> NDArray:
        """Each item's claim to trials. It is 1 for an item that has just launched."""
        items = self.items
        credit = np.where(items.users > 0, MOST_CREDIT * np.minimum(items.sales[2] / 0.7, 1), 1)
        return self._uncertainty() * credit

    def _uncertainty(self) -> NDArray:
        selling = np.where(self.items.users > 0, self.items.days_since(self.items.first_sales), 0)
        return self._fading() * np.exp2(-selling / TAPER_DAYS)

    def _least_fits(self, rows: NDArray, need: NDArray) -> NDArray:
        """The fit above which each item reaches no more than its share of typical users.

        That share rises with the item's first sale, and fades without one.
        Near LEAST_NEED it shrinks to nothing, so that no item drops at that threshold.
        """
        items = self.pool[rows]
        rate = FIRST_REACH * (1 + self.items.users[items]) * self._fading()[items] ** REACH_FADING
        reach = np.minimum(rate, MAX_REACH) * np.minimum(np.log(need / LEAST_NEED) / 4, 1)
        place = np.log2(MAX_REACH / reach).clip(max=len(_REACHES) - 1)
        lower = place.astype(int).clip(max=len(_REACHES) - 2)
        low, high = self._thresholds[rows, lower], self._thresholds[rows, lower + 1]
        return low + (place - lower) * (high - low)
