"""The index behind every method: a score is a sparse dot product plus a dense dot product."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.ranking.topk import NO_ITEM

_PAIRS_AT_ONCE = 2048


@dataclass(frozen=True)
class HybridVectors:
    """A sparse row of word weights and a dense vector for each item. Either may have no columns."""

    words: sparse.csr_array
    vectors: NDArray[np.float64]

    @classmethod
    def of(
        cls, size: int, words: sparse.csr_array | None = None, vectors: NDArray | None = None
    ) -> Self:
        return cls(
            sparse.csr_array((size, 0) if words is None else words),
            np.empty((size, 0)) if vectors is None else np.asarray(vectors, np.float64),
        )


@dataclass(frozen=True)
class HybridIndex:
    """Score a source item against a candidate. The two roles may have different vectors.

    Scores are rounded to float32, as in `thaw_core.ranking`, so that identical texts tie exactly.
    """

    source: HybridVectors
    candidate: HybridVectors
    spreads: NDArray | None = None
    """The standard deviation of each vector's entries, where the encoder gives one."""

    def __len__(self) -> int:
        return len(self.source.vectors)

    @cached_property
    def _items_by_word(self) -> sparse.csr_array:
        return self.candidate.words.T.tocsr()

    def score_all(self, sources: NDArray) -> NDArray[np.float32]:
        """Return [sources, items] scores against the whole catalog."""
        scores = self.source.vectors[sources] @ self.candidate.vectors.T
        if self.source.words.nnz:
            scores += (self.source.words[sources] @ self._items_by_word).toarray()
        return scores.astype(np.float32)

    def score_pairs(self, sources: NDArray, candidates: NDArray) -> NDArray[np.float32]:
        """Score each source against its own row of candidates. NO_ITEM scores -inf."""
        left, right = np.repeat(sources, candidates.shape[1]), candidates.ravel()
        scores = (self.source.words[left] * self.candidate.words[right]).sum(axis=1)
        for start in range(0, len(left), _PAIRS_AT_ONCE):
            batch = slice(start, start + _PAIRS_AT_ONCE)
            scores[batch] += np.vecdot(
                self.source.vectors[left[batch]], self.candidate.vectors[right[batch]]
            )
        scores[right == NO_ITEM] = -np.inf
        return scores.reshape(candidates.shape).astype(np.float32)
