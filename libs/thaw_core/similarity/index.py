"""The index behind every method: a score is a sparse dot product plus a dense dot product."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.ranking.topk import NO_ITEM, TILE_SCORES
from thaw_core.similarity.matrices import blocks_of

_PAIRS_AT_ONCE = 2048
_COMMON_WORDS = 64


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
            np.empty((size, 0)) if vectors is None else np.asanyarray(vectors, np.float64),
        )


class _InvertedIndex:
    """Some candidates' word weights, by word.

    The commonest words make nearly all the matches, so their weights are multiplied as a dense
    matrix, which is many times faster.
    """

    def __init__(self, words: sparse.csr_array) -> None:
        by_word = words.T.tocsr()
        order = np.argsort(-np.diff(by_word.indptr), kind="stable")
        self.common, self.rare = order[:_COMMON_WORDS], np.sort(order[_COMMON_WORDS:])
        self.of_common, self.of_rare = by_word[self.common].toarray(), by_word[self.rare]

    def add_scores(self, words: sparse.csr_array, scores: NDArray) -> None:
        """Add each source's word matches to its row of the scores."""
        scores += words[:, self.common].toarray() @ self.of_common
        matches = (words[:, self.rare] @ self.of_rare).tocoo()
        scores[matches.coords] += matches.data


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

    @property
    def blocks(self) -> list[slice]:
        """The candidates that are scored at once."""
        return blocks_of(self.candidate.vectors)

    @cached_property
    def _inverted(self) -> list[_InvertedIndex]:
        return [_InvertedIndex(self.candidate.words[block]) for block in self.blocks]

    def score_tiles(self, sources: NDArray) -> Iterator[tuple[slice, slice, NDArray[np.float32]]]:
        """Score sources against the whole catalog. Yield rows of `sources`, items, and scores."""
        for number, block in enumerate(self.blocks):
            vectors = self.candidate.vectors[block]
            step = max(1, TILE_SCORES // len(vectors))
            for rows in (slice(start, start + step) for start in range(0, len(sources), step)):
                scores = self.source.vectors[sources[rows]] @ vectors.T
                if self.source.words.nnz:
                    self._inverted[number].add_scores(self.source.words[sources[rows]], scores)
                yield rows, block, scores.astype(np.float32)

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
