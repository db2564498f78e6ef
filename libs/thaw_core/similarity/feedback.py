"""Fine-tune the `default` method on people's choices, by softmax regression over candidates.

Three groups of weights are tuned: one for each shared word stem, one for each dimension of the text
vectors, and a bias for each of the candidate's own stems, whatever the source. With all of them at
zero, the ranking is that of `default`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from thaw_core.data.hashing import rehash
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.similarity.choices import Choices
from thaw_core.similarity.index import HybridIndex, HybridVectors
from thaw_core.similarity.matrices import map_blocks

FOLDS = 5
STRENGTHS = (100.0, 10.0, 1.0, 0.1)
"""The L2 regularisation strengths to try. A validation fold of the choices selects one."""
_DIMENSION_PENALTY, _STEM_PENALTY, _BIAS_PENALTY = 0.02, 1.0, 50.0
"""Factors on the strength, which offset the different scales of the three groups of features."""
_PADDING_LOGIT = -1e9
"""Finite, because -inf times a label of zero would make the loss NaN."""
_INITIAL_SCALE = 1.5
"""The initial factor on `default`'s score, which makes it roughly the log-odds of being chosen."""


@dataclass(frozen=True)
class _Examples:
    """Features of the tasks in which a candidate was chosen, with a row for each candidate."""

    choices: Choices
    base_scores: NDArray
    """`default`'s scores. The first weight adjusts their scale."""
    products: NDArray[np.float32]
    """The elementwise product of the source's and the candidate's text vectors."""
    words: sparse.csr_array
    """The stems that the source and the candidate share, then the candidate's own stems."""

    @classmethod
    def of(cls, index: HybridIndex, choices: Choices) -> Self:
        choices, side = choices.take(choices.chosen.sum(axis=1) > 0), index.source
        left = np.repeat(choices.sources, choices.candidates.shape[1])
        right = choices.candidates.ravel()
        products = np.multiply(side.vectors[left], side.vectors[right], dtype=np.float32)
        words = sparse.hstack([side.words[left] * side.words[right], side.words[right]], "csr")
        base_scores = index.score_pairs(choices.sources, choices.candidates.clip(0))
        return cls(choices, base_scores.ravel(), products, words)

    def loss(self, weights: NDArray) -> tuple[float, NDArray]:
        """Return the negative log-likelihood of the choices, and its gradient."""
        scale_change, dimension_weights, word_weights = np.split(
            weights, [1, 1 + self.products.shape[1]]
        )
        logits = (_INITIAL_SCALE + scale_change) * self.base_scores + self.words @ word_weights
        logits += self.products @ dimension_weights.astype(np.float32)
        logits[self.choices.candidates.ravel() == NO_ITEM] = _PADDING_LOGIT
        chosen = self.choices.chosen
        logs = log_softmax(logits.reshape(chosen.shape), axis=1)
        errors = (np.exp(logs) * chosen.sum(axis=1, keepdims=True) - chosen).ravel()
        gradients = (
            errors @ self.base_scores,
            errors.astype(np.float32) @ self.products,
            errors @ self.words,
        )
        return -(logs * chosen).sum(), np.hstack(gradients)

    def fit(self, strength: float) -> NDArray:
        """Return the weights that minimise the loss at this regularisation strength."""
        stems = self.words.shape[1] // 2
        penalties = [each * strength for each in (_DIMENSION_PENALTY, _STEM_PENALTY, _BIAS_PENALTY)]
        # Rescale so that every weight has the same prior, which helps L-BFGS converge.
        unit = np.repeat([1.0, *penalties], [1, self.products.shape[1], stems, stems]) ** -0.5

        def objective(scaled: NDArray) -> tuple[float, NDArray]:
            value, gradient = self.loss(scaled * unit)
            return value + scaled @ scaled / 2, gradient * unit + scaled

        start, options = np.zeros(len(unit)), {"maxiter": 40, "ftol": 1e-7}
        with threadpool_limits(1):  # NumPy's and SciPy's threads would spin in each other's way
            found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        return found.x * unit


def fine_tune(index: HybridIndex, choices: Choices) -> HybridIndex:
    """Fine-tune `default`'s index, and return one that scores log-odds of being chosen.

    The log-odds are up to a constant. If no task has a choice, `index` is returned unchanged.
    """
    is_validation = rehash(choices.sources, "strength") % FOLDS == 0
    strength = STRENGTHS[0]
    if all(choices.chosen[part].any() for part in (is_validation, ~is_validation)):
        validation, training = (
            _Examples.of(index, choices.take(part)) for part in (is_validation, ~is_validation)
        )
        strength = min(STRENGTHS, key=lambda strength: validation.loss(training.fit(strength))[0])
    if not choices.chosen.any():
        return index
    side, weights = index.source, _Examples.of(index, choices).fit(strength)
    edges = np.cumsum([1, side.vectors.shape[1], side.words.shape[1]])
    scale_change, dimensions, stems, biases = np.split(weights, edges)
    scale, size = _INITIAL_SCALE + scale_change, len(index)

    def extended(factors: NDArray | float, last: NDArray) -> NDArray:
        """The vectors times the factors, with one more column."""
        return map_blocks(
            lambda rows: np.c_[side.vectors[rows] * factors, last[rows]], side.vectors
        )

    return HybridIndex(
        HybridVectors.of(size, side.words, extended(1.0, np.ones(size))),
        HybridVectors.of(
            size,
            side.words @ sparse.diags_array(scale + stems),
            extended(scale + dimensions, side.words @ biases),
        ),
    )


def cross_validated_scores(index: HybridIndex, choices: Choices) -> NDArray[np.float32]:
    """Score each task's candidates with a model that saw no task of the same source item."""
    folds = rehash(choices.sources, "fold") % FOLDS
    scores = np.empty(choices.candidates.shape, np.float32)
    for fold in np.unique(folds):
        held_out, model = choices.take(folds == fold), fine_tune(index, choices.take(folds != fold))
        scores[folds == fold] = model.score_pairs(held_out.sources, held_out.candidates)
    return scores
