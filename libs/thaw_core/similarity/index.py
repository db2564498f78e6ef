"""Every method's score for two items: a sparse product of words plus a dense product of vectors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.ranking.topk import NO_ITEM

_PAIRS_AT_ONCE = 2048


@dataclass(frozen=True)
class Side:
    """A row for each item of the catalog. Either part may have no column."""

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
    """Scores are rounded to float32, as in `thaw_core.ranking.scorers`, so that equal texts tie."""

    source: Side
    candidate: Side
    spreads: NDArray | None = None
    """The standard deviation of each vector's entries, where the encoder gives one."""

    def __len__(self) -> int:
        return len(self.source.vectors)

    @cached_property
    def _items_by_word(self) -> sparse.csr_array:
        return self.candidate.words.T.tocsr()

    def scores(self, sources: NDArray) -> NDArray[np.float32]:
        """[sources, catalog]"""
        scores = self.source.vectors[sources] @ self.candidate.vectors.T
        if self.source.words.nnz:
            scores += (self.source.words[sources] @ self._items_by_word).toarray()
        return scores.astype(np.float32)

    def paired(self, sources: NDArray, candidates: NDArray) -> NDArray[np.float32]:
        """Each source against its own row of candidates. NO_ITEM scores -inf."""
        left, right = np.repeat(sources, candidates.shape[1]), candidates.ravel()
        scores = (self.source.words[left] * self.candidate.words[right]).sum(axis=1)
        for start in range(0, len(left), _PAIRS_AT_ONCE):
            some = slice(start, start + _PAIRS_AT_ONCE)
            scores[some] += np.vecdot(
                self.source.vectors[left[some]], self.candidate.vectors[right[some]]
            )
        scores[right == NO_ITEM] = -np.inf
        return scores.reshape(candidates.shape).astype(np.float32)
