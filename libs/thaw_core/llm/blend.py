"""The `default` judge: a logistic blend of the LLM's signals and of text similarity."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.features.words import tfidf, unit_rows
from thaw_core.models.recommender import recency_weights, unit_length

TEXT_SIGNALS = ("vectors-mean", "vectors-max", "words-mean", "words-max")
TYPICAL_LISTS, TYPICAL_LENGTH = 3, 5
RIDGE = 10.0


def typical_lists(catalog: Catalog) -> list[list[str]]:
    """Lists of the first warm titles. A catalog is in hash order, so they are a stable sample."""
    warm = catalog.rows["title"].filter(~catalog.is_cold).drop_null()
    titles = warm[: TYPICAL_LISTS * TYPICAL_LENGTH].to_pylist()
    return [titles[n : n + TYPICAL_LENGTH] for n in range(0, len(titles), TYPICAL_LENGTH)]


class TextSimilarity:
    """Cosines between a candidate and a history, in the order of TEXT_SIGNALS.

    They are of text vectors and of TF-IDF vectors, each with the history's recency-weighted
    mean and with its nearest item.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.vectors, self.words = catalog.text_vectors, unit_rows(tfidf(catalog.texts)[0])
        self.item_of = {name: n for n, name in enumerate(catalog.ids.to_pylist())}

    def gaps(
        self, history: Sequence[str], candidates: Sequence[str], pairs: Sequence[tuple[int, int]]
    ) -> NDArray:
        """[pairs, TEXT_SIGNALS]: by how much the first item is ahead. Items are given by id."""
        items = [self.item_of[name] for name in (*history, *candidates)]
        size, (first, second) = len(history), np.array(pairs).T
        weights = recency_weights(Ragged.of(np.arange(size), np.array([size])), size).toarray()[0]
        words = self.words[items]
        columns = []
        for rows in (self.vectors[items], words[:, np.unique(words.indices)].toarray()):
            past, offered = np.split(rows.astype(np.float64), [size])
            columns += [offered @ unit_length(weights[None] @ past)[0], (offered @ past.T).max(1)]
        scores = np.column_stack(columns)
        return scores[first] - scores[second]


def fit_weights(gaps: NDArray) -> NDArray:
    """Logistic regression on [pairs, signals], in each of which the first item was the real one."""
    scales = np.maximum(np.sqrt((gaps**2).sum(axis=0) / max(1, len(gaps))), 1e-6)
    scaled = gaps / scales

    def loss(weights: NDArray) -> tuple[float, NDArray]:
        margins = scaled @ weights
        value = np.logaddexp(0, -margins).sum() + RIDGE * weights @ weights / 2
        return value, RIDGE * weights - expit(-margins) @ scaled

    fitted = minimize(loss, np.zeros(len(scales)), jac=True, method="BFGS").x
    return (fitted / scales).round(4)
