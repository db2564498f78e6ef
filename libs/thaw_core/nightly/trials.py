"""Which new items to try on which users.

Sales signals alone would bury an item that nobody has bought. So some slots go to the items with
the least evidence, each shown to the users whom it fits better than it fits the typical user.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.items import ItemStatistics
from thaw_core.nightly.signals import title_profiles
from thaw_core.ranking.topk import TILE_SCORES, TopK, top_k_of

MODEL_WEIGHT, TITLE_WEIGHT = 0.4, 3.0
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


class TrialSelector:
    """Orders the items that need trials, for each request.

    Args:
        items: The statistics, which may be added to later.
        new_days: After so many days with no sale, an item's need for trials has fallen to a third.
        also: More items that `picks` may be asked to choose among.
    """

    def __init__(self, items: ItemStatistics, new_days: float, also: NDArray[np.bool_]) -> None:
        self.items, self.new_days = items, new_days
        # Uncertainty only falls as time passes, so no other item joins the pool later.
        is_wanted = (MOST_CREDIT * self._uncertainty() > LEAST_NEED) | also
        self.pool = np.flatnonzero(is_wanted & items.features.is_listable).astype(np.int32)
        self._typical_fit = np.zeros(len(self.pool))
        self._thresholds = np.zeros((len(self.pool), len(_REACHES)))
        if typical := items.features.typical_requests:
            step = TILE_SCORES // len(typical)
            for part in (slice(n, n + step) for n in range(0, len(self.pool), step)):
                fits = self._fits(typical, self.pool[part]).astype(np.float64)
                self._typical_fit[part] = logsumexp(fits, axis=0) - np.log(len(typical))
                self._thresholds[part] = np.quantile(fits, 1 - _REACHES, axis=0).T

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

    def _fits(self, batch: RequestBatch, items: NDArray) -> NDArray[np.float32]:
        features = self.items.features
        assert batch.vectors is not None
        scores = batch.vectors.astype(np.float64) @ features.vectors[items].T
        cosines = (features.words[items] @ title_profiles(batch, features).T).toarray().T
        return (MODEL_WEIGHT * scores + TITLE_WEIGHT * cosines).astype(np.float32)

    def picks(
        self, batch: RequestBatch, scores: NDArray, k: int, among: NDArray[np.bool_] | None = None
    ) -> TopK:
        """Each request's k best items to try, with their `scores`.

        Args:
            batch: The requests.
            scores: [requests, catalog], minus infinity for what a request may not be given.
            k: How many items.
            among: If given, the items to choose from, and their reach is not limited.
        """
        need = self._need()[self.pool]
        rows = np.flatnonzero(need > LEAST_NEED if among is None else among[self.pool])
        items, need = self.pool[rows], need[rows]
        fits = self._fits(batch, items)
        lift, is_barred = fits - self._typical_fit[rows], np.isneginf(scores[:, items])
        if among is None:
            priority = lift + np.log(need)
            is_barred |= fits <= self._least_fits(rows, need)
        else:  # need counts only where the item fits, or it would take every slot that none fits
            priority = lift + need * (lift > 0)
        picks = top_k_of(np.where(is_barred, -np.inf, priority).astype(np.float32), items, k).items
        return TopK(picks, np.take_along_axis(scores, picks, axis=1))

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
