"""A catalog with no log, and each method's space for it."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.arrays import vectors_of
from thaw_core.data.catalog import item_texts
from thaw_core.data.hashing import seed_of
from thaw_core.errors import InputError
from thaw_core.features.words import tfidf, unit_rows
from thaw_core.io import tables
from thaw_core.models.recommender import unit_length
from thaw_core.settings.methods import VECTORS
from thaw_core.similarity import feedback, lexical
from thaw_core.similarity.choices import Choices
from thaw_core.similarity.index import HybridIndex, Side
from thaw_core.stages.specs.similarity import AgreementTask, ProposeTask, SimilarTask

SHARE_OF_WORDS = 0.7
"""Of `default`'s score. The rest is the text vectors' cosine."""


class ItemCorpus:
    """An item is its position in seeded-hash order, which settles ties."""

    def __init__(self, task: SimilarTask | ProposeTask | AgreementTask) -> None:
        self.inputs, self.seed = task.inputs, task.params.seed
        items = task.inputs.items.read()
        keys = [seed_of(self.seed, name) for name in items["item_id"].to_pylist()]
        self.rows = items.take(pa.array(np.argsort(keys), pa.int64()))
        self.ids, self.texts = self.rows["item_id"].combine_chunks(), item_texts(self.rows)
        self.has_text = np.array([bool(text) for text in self.texts])
        self.is_offered = self.has_text & self.rows["is_available"].fill_null(True).to_numpy()

    @cached_property
    def choices(self) -> Choices:
        assert self.inputs.judgments
        return Choices.of(self.inputs.judgments.read(), self.ids)

    def space(self, method: str) -> HybridIndex:
        size = len(self.ids)
        if method == "feedback":
            return feedback.fitted(self.space("default"), self.choices)
        if method == "bm25":
            queries, documents = lexical.bm25(self.texts)
            return HybridIndex(Side.of(size, queries), Side.of(size, documents))
        words, vectors = None, None
        if method == "tfidf":
            words = unit_rows(tfidf(self.texts, least_texts=1)[0])
        elif method == "bert":
            vectors = self._matrix(method, "first")
        elif method == "bert-layernorm":
            first = self._matrix(method, "first")
            vectors = unit_length(first - first.mean(axis=1, keepdims=True))
        elif method == "default":
            words = SHARE_OF_WORDS**0.5 * lexical.leading_stems(self.texts)
            vectors = (1 - SHARE_OF_WORDS) ** 0.5 * half_whitened(self._matrix(method, "vector"))
        elif method != "random":
            vectors = self._matrix(method, "vector")
        side = Side.of(size, words, vectors)
        return HybridIndex(
            side, side, self._matrix(method, "spread") if method == "varct" else None
        )

    def _matrix(self, method: str, column: str) -> NDArray[np.float64]:
        """Zero for an item with no text."""
        rows = tables.read(self.inputs.vectors[VECTORS[method]], ["item_id", column])
        matrix = vectors_of(self.ids, rows, column).astype(np.float64)
        if not np.isfinite(matrix).all():
            raise InputError(
                f"The vectors of {method} are not finite, as after tuning that has diverged: "
                "lower tune.learning_rate, or check the model."
            )
        return matrix


def half_whitened(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Unit vectors in which what the whole catalog shares, such as "is a grocery", counts less.

    The catalog is taken to hold one more item for each dimension, spread evenly. So a small one,
    whose few axes are its very topics, is left nearly as it is.
    """
    has_text, width = vectors.any(axis=1, keepdims=True), vectors.shape[1]
    count = has_text.sum() + width
    centred = (vectors - vectors.sum(axis=0) / count) * has_text
    variances, axes = np.linalg.eigh((centred.T @ centred + np.eye(width)) / count)
    return unit_length(centred @ (axes / variances**0.25))
