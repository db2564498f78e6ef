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
RIDGE = 10.0


class TextSimilarity:
    """Cosine similarities between a candidate and a history, in the order of TEXT_SIGNALS.

    There are two representations, text vectors and TF-IDF. In each, the candidate is compared with
    the history's recency-weighted mean, and with the history's nearest item.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.vectors, self.words = catalog.text_vectors, unit_rows(tfidf(catalog.texts)[0])
        self.position_of = {name: n for n, name in enumerate(catalog.ids.to_pylist())}

    def margins(
        self, history: Sequence[str], candidates: Sequence[str], pairs: Sequence[tuple[int, int]]
    ) -> NDArray:
        """Return [pairs, TEXT_SIGNALS]: the first item's similarity minus the second's.

        Args:
            history: Item ids, oldest first.
            candidates: Item ids.
            pairs: Positions in `candidates`.
        """
        items = [self.position_of[name] for name in (*history, *candidates)]
        size, (first, second) = len(history), np.array(pairs).T
        weights = recency_weights(Ragged.of(np.arange(size), np.array([size])), size).toarray()[0]
        words = self.words[items]
        columns = []
        for rows in (self.vectors[items], words[:, np.unique(words.indices)].toarray()):
            history_rows, candidate_rows = np.split(rows.astype(np.float64), [size])
            columns += [
                candidate_rows @ unit_length(weights[None] @ history_rows)[0],
                (candidate_rows @ history_rows.T).max(1),
            ]
        scores = np.column_stack(columns)
        return scores[first] - scores[second]


def fit_blend_weights(margins: NDArray) -> NDArray:
    """Fit a ridge logistic regression with no intercept, and return a weight for each signal.

    `margins` is [pairs, signals]. In every pair the first item is the real one, so all labels are
    1.
    """
    scales = np.maximum(np.sqrt((margins**2).sum(axis=0) / max(1, len(margins))), 1e-6)
    scaled = margins / scales

    def loss(weights: NDArray) -> tuple[float, NDArray]:
        logits = scaled @ weights
        value = np.logaddexp(0, -logits).sum() + RIDGE * weights @ weights / 2
        return value, RIDGE * weights - expit(-logits) @ scaled

    fitted = minimize(loss, np.zeros(len(scales)), jac=True, method="BFGS").x
    return (fitted / scales).round(4)
