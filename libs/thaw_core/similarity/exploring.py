"""Exact top-K lists, greedy or with exploration.

A random draw depends only on the seed and the items, never on how sources are batched.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from thaw_core.data.hashing import rehash, seed_of
from thaw_core.features.vectors import unit_length
from thaw_core.ranking.topk import NO_ITEM, TopK, merge_top_k, top_k_of
from thaw_core.settings.methods import Exploration
from thaw_core.similarity.index import HybridIndex
from thaw_core.similarity.matrices import map_blocks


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
        best = TopK.empty(len(sources), length := min(k, len(all_items)))
        width = 1 if self.level else length
        for slot, rows, block, scores in self._score_tiles(sources, length // width):
            _bar(scores, best.items[rows, :slot] - block.start)
            slots = rows, slice(slot, slot + width)
            so_far = TopK(best.items[slots], best.scores[slots])
            top = merge_top_k(so_far, top_k_of(scores, all_items[block], width))
            best.items[slots], best.scores[slots] = top.items, top.scores
        return best.items

    def draw_first_slots(self, sources: NDArray, count: int) -> NDArray[np.int64]:
        """Return [sources, count] independent draws of a list's first slot."""
        items = np.zeros((len(sources), count), np.int64)
        best = np.full(items.shape, -np.inf)
        for draw, rows, block, scores in self._score_tiles(sources, count):
            columns = scores.argmax(axis=1)
            highest = scores[np.arange(len(scores)), columns]
            is_better = highest > best[rows, draw]
            np.copyto(items[rows, draw], block.start + columns, where=is_better)
            np.copyto(best[rows, draw], highest, where=is_better)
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
            perturbed = self._perturb_scores(base_scores, np.arange(len(sources)), 0, draw)
            yield np.where(candidates == NO_ITEM, -np.inf, perturbed)

    @property
    def _perturbs_vectors(self) -> bool:
        """Whether noise goes on the vectors rather than on the scores.

        Noise would make sparse vectors dense, and amounts to noise on their scores anyway.
        """
        is_dense = self.index.source.vectors.size > 0 and not self.index.source.words.nnz
        return self.level > 0 and self.strategy != "epsilon" and is_dense

    def _score_tiles(
        self, sources: NDArray, count: int
    ) -> Iterator[tuple[int, slice, slice, NDArray]]:
        """Yield (draw, rows of `sources`, items, scores). A source's draw ends before its next."""
        shares_scores = not self._perturbs_vectors and len(self.index.blocks) == 1
        for draws in [range(count)] if shares_scores else [[draw] for draw in range(count)]:
            index = self._perturb_index(draws[0]) if self._perturbs_vectors else self.index
            for rows, block, base_scores in index.score_tiles(sources):
                for draw in draws:
                    scores = self._perturb_scores(base_scores, sources[rows], block.start, draw)
                    scores[:, ~self.is_eligible[block]] = -np.inf
                    _bar(scores, sources[rows, None] - block.start)
                    yield draw, rows, block, scores

    def _perturb_index(self, draw: int) -> HybridIndex:
        """Return an index in which every item's vector is resampled, on both sides."""
        source, rng = self.index.source, np.random.default_rng(seed_of(self.seed, "vectors", draw))
        spreads = self.index.spreads if self.strategy == "thompson" else None

        def resampled(block: slice) -> NDArray:
            vectors = source.vectors[block]
            noise = rng.standard_normal(vectors.shape, np.float32)
            noise *= self.level * (vectors.shape[1] ** -0.5 if spreads is None else spreads[block])
            lengths = np.sqrt(np.vecdot(vectors, vectors))[:, None]
            return unit_length(vectors + noise * lengths) * lengths

        side = replace(source, vectors=map_blocks(resampled, source.vectors))
        return HybridIndex(side, side)

    def _perturb_scores(self, scores: NDArray, keys: NDArray, start: int, draw: int) -> NDArray:
        """Return a copy of the scores with Gaussian noise, or with epsilon of the rows random.

        `keys` number the rows, and `start` is the number of the first column.
        """
        if not self.level or self._perturbs_vectors:
            return scores.copy()
        columns = np.arange(start, start + scores.shape[1])
        if self.strategy != "epsilon":
            noise = ndtri(self._uniform(keys, columns, draw))
            return (scores + self.level * noise).astype(np.float32)
        explores, scores = self._uniform(keys, 0, "whether", draw)[:, 0] < self.level, scores.copy()
        scores[explores] = self._uniform(keys[explores], columns, draw)
        return scores

    def _uniform(self, keys: NDArray, columns: NDArray | int, *salt: object) -> NDArray[np.float64]:
        """Return [keys, columns] hashed uniform numbers, strictly between 0 and 1."""
        cells = (keys.astype(np.int64)[:, None] << 32) + columns
        return ((rehash(cells, self.seed, *salt) >> 11) + 0.5) / 2**52


def _bar(scores: NDArray, columns: NDArray) -> None:
    """Set each row's own columns to minus infinity, as far as they lie within the scores."""
    rows, places = np.nonzero((columns >= 0) & (columns < scores.shape[1]))
    scores[rows, columns[rows, places]] = -np.inf


def default_explorer(method: str, index: HybridIndex, is_eligible: NDArray, seed: int) -> Explorer:
    """Return a greedy explorer, or a fully random one for the method `random`.

    That method's scores all tie, so greedy ranking would give every item the same list.
    """
    explorer = Explorer(index, is_eligible, seed)
    return replace(explorer, strategy="epsilon", level=1.0) if method == "random" else explorer
