"""Fine-tune `default` on people's choices, by softmax regression over each task's candidates.

What is tuned: the weight of each stem and of each dimension of the text vectors, and how much
people like a candidate for its stems, whatever the source. All start at `default`'s.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from thaw_core.data.hashing import rehash
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.similarity.choices import Choices
from thaw_core.similarity.index import HybridIndex, Side

FOLDS = 5
STRENGTHS = (100.0, 10.0, 1.0, 0.1)
"""How firmly weights are held to their start. A fold of the choices picks one."""
_FIRMNESS = {"stems": 1.0, "dimensions": 0.02, "appeal": 50.0}
"""Relative strengths, which make up for the sizes of the three kinds of feature."""
_START = 1.5
"""`default`'s score times this is about the log-odds of being chosen."""


@dataclass(frozen=True)
class _Examples:
    """The tasks that have a choice. Features have a row for each task and candidate."""

    choices: Choices
    plain: NDArray
    """`default`'s scores, whose common weight comes first among the weights."""
    products: NDArray[np.float32]
    words: sparse.csr_array
    """The shared stems, then the candidate's own."""

    @classmethod
    def of(cls, space: HybridIndex, choices: Choices) -> Self:
        choices, side = choices.take(choices.chosen.sum(axis=1) > 0), space.source
        left = np.repeat(choices.sources, choices.candidates.shape[1])
        right, vectors = choices.candidates.ravel(), side.vectors.astype(np.float32)
        words = sparse.hstack([side.words[left] * side.words[right], side.words[right]], "csr")
        plain = space.paired(choices.sources, choices.candidates.clip(0))
        return cls(choices, plain.ravel(), vectors[left] * vectors[right], words)

    def loss(self, weights: NDArray) -> tuple[float, NDArray]:
        """The negative log-likelihood of the choices, and its gradient."""
        common, of_dimensions, of_words = np.split(weights, [1, 1 + self.products.shape[1]])
        logits = (_START + common) * self.plain + self.words @ of_words
        logits += self.products @ of_dimensions.astype(np.float32)
        logits[self.choices.candidates.ravel() == NO_ITEM] = -1e9
        chosen = self.choices.chosen
        logs = log_softmax(logits.reshape(chosen.shape), axis=1)
        errors = (np.exp(logs) * chosen.sum(axis=1, keepdims=True) - chosen).ravel()
        slopes = errors @ self.plain, errors.astype(np.float32) @ self.products, errors @ self.words
        return -(logs * chosen).sum(), np.hstack(slopes)

    def fit(self, strength: float) -> NDArray:
        stems = self.words.shape[1] // 2
        firmness = [_FIRMNESS[name] * strength for name in ("dimensions", "stems", "appeal")]
        # In these units every weight has the same prior, which suits L-BFGS.
        unit = np.repeat([1.0, *firmness], [1, self.products.shape[1], stems, stems]) ** -0.5

        def objective(scaled: NDArray) -> tuple[float, NDArray]:
            value, slope = self.loss(scaled * unit)
            return value + scaled @ scaled / 2, slope * unit + scaled

        start, options = np.zeros(len(unit)), {"maxiter": 40, "ftol": 1e-7}
        return minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x * unit


def fitted(space: HybridIndex, choices: Choices) -> HybridIndex:
    """`space` is `default`'s. Its scores become log-odds of being chosen, up to a constant."""
    is_kept_back = rehash(choices.sources, "strength") % FOLDS == 0
    strength = STRENGTHS[0]
    if all(choices.chosen[part].any() for part in (is_kept_back, ~is_kept_back)):
        kept_back, rest = (
            _Examples.of(space, choices.take(part)) for part in (is_kept_back, ~is_kept_back)
        )
        strength = min(STRENGTHS, key=lambda strength: kept_back.loss(rest.fit(strength))[0])
    if not choices.chosen.any():
        return space
    side, weights = space.source, _Examples.of(space, choices).fit(strength)
    edges = np.cumsum([1, side.vectors.shape[1], side.words.shape[1]])
    common, dimensions, stems, appeal = np.split(weights, edges)
    scale, size = _START + common, len(space)
    return HybridIndex(
        Side.of(size, side.words, np.column_stack([side.vectors, np.ones(size)])),
        Side.of(
            size,
            side.words @ sparse.diags_array(scale + stems),
            np.column_stack([side.vectors * (scale + dimensions), side.words @ appeal]),
        ),
    )


def held_out_scores(space: HybridIndex, choices: Choices) -> NDArray[np.float32]:
    """Each task is scored by a model that saw no task of its source item."""
    folds = rehash(choices.sources, "fold") % FOLDS
    scores = np.empty(choices.candidates.shape, np.float32)
    for fold in np.unique(folds):
        asked, model = choices.take(folds == fold), fitted(space, choices.take(folds != fold))
        scores[folds == fold] = model.paired(asked.sources, asked.candidates)
    return scores
