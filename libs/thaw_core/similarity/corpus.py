"""A catalog's texts and vectors, from which each similarity method's index is built."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.arrays import to_matrix
from thaw_core.data.catalog import item_texts
from thaw_core.data.hashing import seed_of
from thaw_core.errors import InputError
from thaw_core.features.vectors import unit_length
from thaw_core.features.words import tfidf, unit_rows
from thaw_core.settings.methods import VECTORS
from thaw_core.similarity import feedback, lexical
from thaw_core.similarity.choices import Choices
from thaw_core.similarity.index import HybridIndex, HybridVectors
from thaw_core.similarity.matrices import blocks_of, map_blocks, zeros

LEXICAL_WEIGHT = 0.7
"""The weight of the word stems' cosine in `default`. The text vectors' cosine has the rest."""


VectorLoader = Callable[[str, str], pa.Table | Iterable[pa.Table]]
"""Takes a name from `VECTORS` and a column, and returns a table of `item_id` and that column, or
its pieces."""


class ItemCorpus:
    """The items to compare, in seeded-hash order. An item is its position, which also breaks ties.

    Args:
        items: A table with the catalog's id, text and availability columns.
        seed: Seeds the order.
        load_vectors: Called only for the methods that need vectors, and only for the column they
            need.
        judgments: A judgments table, which `choices` and the `feedback` method need.
        most_bytes: A matrix of vectors that is larger is kept in a temporary file.
    """

    def __init__(
        self,
        items: pa.Table,
        seed: int,
        load_vectors: VectorLoader,
        judgments: pa.Table | None = None,
        most_bytes: float = math.inf,
    ) -> None:
        self._most_bytes = most_bytes
        self.seed, self.judgments, self._load_vectors = seed, judgments, load_vectors
        keys = [seed_of(self.seed, name) for name in items["item_id"].to_pylist()]
        self.rows = items.take(pa.array(np.argsort(keys), pa.int64()))
        self.ids, self.texts = self.rows["item_id"].combine_chunks(), item_texts(self.rows)
        self.has_text = np.array([bool(text) for text in self.texts])
        # Only an available item with text may appear in a list.
        self.is_eligible = self.has_text & self.rows["is_available"].fill_null(True).to_numpy()

    @cached_property
    def choices(self) -> Choices:
        """The judgments as arrays."""
        assert self.judgments is not None
        return Choices.from_judgments(self.judgments, self.ids)

    def build_index(self, method: str) -> HybridIndex:
        """Build the index that scores pairs of items by this method.

        Raises:
            InputError: The method's vectors are not finite.
        """
        size = len(self.ids)
        if method == "feedback":
            return feedback.fine_tune(self.build_index("default"), self.choices)
        if method == "bm25":
            queries, documents = lexical.bm25(self.texts)
            return HybridIndex(HybridVectors.of(size, queries), HybridVectors.of(size, documents))
        words, vectors = None, None
        if method == "tfidf":
            words = unit_rows(tfidf(self.texts, least_texts=1)[0])
        elif method == "bert":
            vectors = self._vector_matrix(method, "first")
        elif method == "bert-layernorm":
            first = self._vector_matrix(method, "first")
            vectors = map_blocks(lambda rows: _layer_norm(first[rows]), first)
        elif method == "default":
            words = LEXICAL_WEIGHT**0.5 * lexical.leading_stems(self.texts)
            vectors = half_whiten(
                self._vector_matrix(method, "vector"), (1 - LEXICAL_WEIGHT) ** 0.5
            )
        elif method != "random":
            vectors = self._vector_matrix(method, "vector")
        both_sides = HybridVectors.of(size, words, vectors)
        return HybridIndex(
            both_sides,
            both_sides,
            self._vector_matrix(method, "spread") if method == "varct" else None,
        )

    def _vector_matrix(self, method: str, column: str) -> NDArray[np.float64]:
        """Return [items, width] vectors, with zeros for an item that has no text."""
        position = {name: n for n, name in enumerate(self.ids.to_pylist())}
        matrix, loaded = None, self._load_vectors(VECTORS[method], column)
        for rows in filter(len, [loaded] if isinstance(loaded, pa.Table) else loaded):
            items = np.array([position.get(name, -1) for name in rows["item_id"].to_pylist()])
            vectors = to_matrix(rows[column])[items >= 0]
            if not np.isfinite(vectors).all():
                raise InputError(
                    f"The vectors of {method} are not finite, as after tuning that has diverged: "
                    "lower tune.learning_rate, or check the model."
                )
            if matrix is None:
                matrix = zeros(len(self.ids), vectors.shape[1], self._most_bytes)
            matrix[items[items >= 0]] = vectors
        return np.zeros((len(self.ids), 1)) if matrix is None else matrix


def _layer_norm(vectors: NDArray) -> NDArray:
    return unit_length(vectors - vectors.mean(axis=1, keepdims=True))


def half_whiten(vectors: NDArray[np.float64], length: float) -> NDArray[np.float64]:
    """Centre and partly whiten vectors, and return them at this length.

    This damps the directions that the whole catalog shares, such as "is a grocery". The covariance
    is shrunk towards the identity, as if there were one more item for each dimension. So a small
    catalog, whose few principal axes are its real topics, changes little.
    """
    has_text, width = np.asarray(vectors.any(axis=1, keepdims=True)), vectors.shape[1]
    count = has_text.sum() + width
    mean = vectors.sum(axis=0) / count

    def centred(rows: slice) -> NDArray:
        return (vectors[rows] - mean) * has_text[rows]

    products = sum(block.T @ block for block in map(centred, blocks_of(vectors)))
    variances, axes = np.linalg.eigh((products + np.eye(width)) / count)
    whitening = axes / variances**0.25
    return map_blocks(lambda rows: length * unit_length(centred(rows) @ whitening), vectors)
