"""Exact top-K lists, greedy or with exploration.

A random draw depends only on the seed and the items, never on how sources are batched.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from thaw_core.data.hashing import rehash, seed_of
from thaw_core.models.recommender import unit_length
from thaw_core.ranking.topk import NO_ITEM, TILE_SCORES, top_k_of
from thaw_core.settings.methods import Exploration
from thaw_core.similarity.index import HybridIndex


@dataclass(frozen=True)
class Explorer:
    """Draw lists of similar items from an index. Items are positions in the corpus."""

    index: HybridIndex
    is_eligible: NDArray[np.bool_]
    """Which items may appear in a list."""
    seed: int
    strategy: Exploration = "greedy"
    level: float = 0.0
    """How much to explore, where 0 is greedy.

    It is the probability for `epsilon`, the size of the noise for `noise`, and the factor on each
    vector's own spread for `thompson`.
    """

    def draw_lists(self, sources: NDArray, k: int) -> NDArray[np.int32]:
        """Return [sources, k] items, padded with NO_ITEM if too few are eligible.

        When exploring, each slot has a new draw of the scores, and takes the best item that is not
        in the list yet. A catalog of fewer than k items gives fewer columns.
        """
        all_items = np.arange(len(self.index), dtype=np.int32)
        items = np.full((len(sources), min(k, len(all_items))), NO_ITEM, np.int32)
        width = 1 if self.level else items.shape[1]
        for slot, rows, scores in self._score_tiles(sources, items.shape[1] // width):
            listed = items[rows, :slot]
            listed = np.where(listed == NO_ITEM, sources[rows, None], listed)
            np.put_along_axis(scores, listed, -np.inf, axis=1)
            items[rows, slot : slot + width] = top_k_of(scores, all_items, width).items
        return items

    def draw_first_slots(self, sources: NDArray, count: int) -> NDArray[np.int64]:
        """Return [sources, count] independent draws of a list's first slot."""
        items = np.empty((len(sources), count), np.int64)
        for draw, rows, scores in self._score_tiles(sources, count):
            items[rows, draw] = scores.argmax(axis=1)
        return items

    def draw_scores(self, sources: NDArray, candidates: NDArray, count: int) -> Iterator[NDArray]:
        """Yield `count` independent draws of the scores of each source's own candidates."""
        if self._perturbs_vectors:
            yield from (
                self._perturb_index(draw).score_pairs(sources, candidates) for draw in range(count)
            )
            return
        base_scores = self.index.score_pairs(sources, candidates)
        for draw in range(count):
            perturbed = self._perturb_scores(base_scores, np.arange(len(sources)), draw)
            yield np.where(candidates == NO_ITEM, -np.inf, perturbed)

    @property
    def _perturbs_vectors(self) -> bool:
        """Whether noise goes on the vectors rather than on the scores.

        Noise would make sparse vectors dense, and amounts to noise on their scores anyway.
        """
        is_dense = self.index.source.vectors.size > 0 and not self.index.source.words.nnz
        return self.level > 0 and self.strategy != "epsilon" and is_dense

    def _score_tiles(self, sources: NDArray, count: int) -> Iterator[tuple[int, slice, NDArray]]:
        """Yield (draw, rows of `sources`, scores) in tiles. Each tile's draws come in order."""
        step = max(1, TILE_SCORES // len(self.index))
        tiles = [slice(start, start + step) for start in range(0, len(sources), step)]
        if self._perturbs_vectors:
            for draw in range(count):
                index = self._perturb_index(draw)
                for rows in tiles:
                    yield (
                        draw,
                        rows,
                        self._mask_ineligible(index.score_all(sources[rows]), sources[rows]),
                    )
            return
        for rows in tiles:
            base_scores = self.index.score_all(sources[rows])
            for draw in range(count):
                perturbed = self._perturb_scores(base_scores, sources[rows], draw)
                yield draw, rows, self._mask_ineligible(perturbed, sources[rows])

    def _mask_ineligible(self, scores: NDArray, sources: NDArray) -> NDArray:
        scores[:, ~self.is_eligible] = -np.inf
        scores[np.arange(len(sources)), sources] = -np.inf
        return scores

    def _perturb_index(self, draw: int) -> HybridIndex:
        """Return an index in which every item's vector is resampled, on both sides."""
        vectors = self.index.source.vectors
        rng = np.random.default_rng(seed_of(self.seed, "vectors", draw))
        spreads = self.index.spreads if self.strategy == "thompson" else None
        noise = rng.standard_normal(vectors.shape, np.float32)
        noise *= self.level * (vectors.shape[1] ** -0.5 if spreads is None else spreads)
        lengths = np.sqrt(np.vecdot(vectors, vectors))[:, None]
        side = replace(self.index.source, vectors=unit_length(vectors + noise * lengths) * lengths)
        return HybridIndex(side, side)

    def _perturb_scores(self, scores: NDArray, keys: NDArray, draw: int) -> NDArray:
        """Return a copy of the scores with Gaussian noise, or with epsilon of the rows random."""
        if not self.level:
            return scores.copy()
        if self.strategy != "epsilon":
            noise = ndtri(self._uniform(keys, scores.shape[1], draw))
            return (scores + self.level * noise).astype(np.float32)
        explores, scores = self._uniform(keys, 1, "whether", draw)[:, 0] < self.level, scores.copy()
        scores[explores] = self._uniform(keys[explores], scores.shape[1], draw)
        return scores

    def _uniform(self, keys: NDArray, width: int, *salt: object) -> NDArray[np.float64]:
        """Return [keys, width] hashed uniform numbers, strictly between 0 and 1."""
        cells = (keys.astype(np.int64)[:, None] << 32) + np.arange(width)
        return ((rehash(cells, self.seed, *salt) >> 11) + 0.5) / 2**52


def default_explorer(method: str, index: HybridIndex, is_eligible: NDArray, seed: int) -> Explorer:
    """Return a greedy explorer, or a fully random one for the method `random`.

    That method's scores all tie, so greedy ranking would give every item the same list.
    """
    explorer = Explorer(index, is_eligible, seed)
    return replace(explorer, strategy="epsilon", level=1.0) if method == "random" else explorer
