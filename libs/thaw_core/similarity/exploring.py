"""Exact lists, greedy or varied. A draw depends on the seed and the items, never on the batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from thaw_core.data.hashing import rehash, seed_of
from thaw_core.models.recommender import unit_length
from thaw_core.ranking.topk import NO_ITEM, TILE_SCORES, top_k_of
from thaw_core.settings.methods import Way
from thaw_core.similarity.index import HybridIndex


@dataclass(frozen=True)
class Explorer:
    space: HybridIndex
    is_offered: NDArray[np.bool_]
    seed: int
    way: Way = "greedy"
    level: float = 0.0
    """Epsilon, the length of the noise, or the factor on each vector's own spread."""

    def lists(self, sources: NDArray, k: int) -> NDArray[np.int32]:
        """[sources, k]. Each slot is drawn afresh, and takes the best item not yet listed."""
        everything = np.arange(len(self.space), dtype=np.int32)
        items = np.full((len(sources), min(k, len(everything))), NO_ITEM, np.int32)
        width = 1 if self.level else items.shape[1]
        for slot, rows, scores in self._draws(sources, items.shape[1] // width):
            listed = items[rows, :slot]
            listed = np.where(listed == NO_ITEM, sources[rows, None], listed)
            np.put_along_axis(scores, listed, -np.inf, axis=1)
            items[rows, slot : slot + width] = top_k_of(scores, everything, width).items
        return items

    def firsts(self, sources: NDArray, count: int) -> NDArray[np.int64]:
        """[sources, count] independent draws of the first slot."""
        items = np.empty((len(sources), count), np.int64)
        for draw, rows, scores in self._draws(sources, count):
            items[rows, draw] = scores.argmax(axis=1)
        return items

    def rescored(self, sources: NDArray, candidates: NDArray, count: int) -> Iterator[NDArray]:
        """Independent draws of the scores of each source's own candidates."""
        if self._moves_vectors:
            yield from (self._drawn(draw).paired(sources, candidates) for draw in range(count))
            return
        plain = self.space.paired(sources, candidates)
        for draw in range(count):
            shaken = self._shaken(plain, np.arange(len(sources)), draw)
            yield np.where(candidates == NO_ITEM, -np.inf, shaken)

    @property
    def _moves_vectors(self) -> bool:
        """Noise on sparse vectors would make them dense. It comes to noise on their scores."""
        is_dense = self.space.source.vectors.size > 0 and not self.space.source.words.nnz
        return self.level > 0 and self.way != "epsilon" and is_dense

    def _draws(self, sources: NDArray, count: int) -> Iterator[tuple[int, slice, NDArray]]:
        """Tiles of each draw's scores. A tile's draws come in order."""
        step = max(1, TILE_SCORES // len(self.space))
        tiles = [slice(start, start + step) for start in range(0, len(sources), step)]
        if self._moves_vectors:
            for draw in range(count):
                space = self._drawn(draw)
                for rows in tiles:
                    yield draw, rows, self._barred(space.scores(sources[rows]), sources[rows])
            return
        for rows in tiles:
            plain = self.space.scores(sources[rows])
            for draw in range(count):
                shaken = self._shaken(plain, sources[rows], draw)
                yield draw, rows, self._barred(shaken, sources[rows])

    def _barred(self, scores: NDArray, sources: NDArray) -> NDArray:
        scores[:, ~self.is_offered] = -np.inf
        scores[np.arange(len(sources)), sources] = -np.inf
        return scores

    def _drawn(self, draw: int) -> HybridIndex:
        """Every item's vector afresh, as a source and as a candidate."""
        vectors = self.space.source.vectors
        rng = np.random.default_rng(seed_of(self.seed, "vectors", draw))
        spreads = self.space.spreads if self.way == "thompson" else None
        noise = rng.standard_normal(vectors.shape, np.float32)
        noise *= self.level * (vectors.shape[1] ** -0.5 if spreads is None else spreads)
        lengths = np.sqrt(np.vecdot(vectors, vectors))[:, None]
        side = replace(self.space.source, vectors=unit_length(vectors + noise * lengths) * lengths)
        return HybridIndex(side, side)

    def _shaken(self, scores: NDArray, keys: NDArray, draw: int) -> NDArray:
        if not self.level:
            return scores.copy()
        if self.way != "epsilon":
            noise = ndtri(self._uniform(keys, scores.shape[1], draw))
            return (scores + self.level * noise).astype(np.float32)
        explores, scores = self._uniform(keys, 1, "whether", draw)[:, 0] < self.level, scores.copy()
        scores[explores] = self._uniform(keys[explores], scores.shape[1], draw)
        return scores

    def _uniform(self, keys: NDArray, width: int, *salt: object) -> NDArray[np.float64]:
        """[keys, width], strictly between 0 and 1."""
        cells = (keys.astype(np.int64)[:, None] << 32) + np.arange(width)
        return ((rehash(cells, self.seed, *salt) >> 11) + 0.5) / 2**52


def plain_explorer(method: str, space: HybridIndex, is_offered: NDArray, seed: int) -> Explorer:
    """Greedy, but for `random`: its scores all tie, which would give every item one list."""
    explorer = Explorer(space, is_offered, seed)
    return replace(explorer, way="epsilon", level=1.0) if method == "random" else explorer
