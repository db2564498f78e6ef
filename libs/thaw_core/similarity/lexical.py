"""The weights of each text's words, for the methods that match words."""

import re

import numpy as np
from scipy import sparse

from thaw_core.features.words import idf, texts_having, unit_rows, word_counts, words

BM25_K1, BM25_B = 1.5, 0.75
STEM_LETTERS = 5
HALF_LIFE_WORDS = 4
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
"""Thai, Japanese and Chinese, which put no spaces between words."""


def bm25(texts: list[str]) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Each text as a query, which is its word counts, and as a document."""
    counts, _ = word_counts(texts, least_texts=1)
    having, lengths = texts_having(counts), counts.sum(axis=1)
    documents = np.count_nonzero(lengths)
    rarity = np.log1p((documents - having + 0.5) / (having + 0.5))
    relative = np.repeat(lengths * documents / max(1, lengths.sum()), np.diff(counts.indptr))
    weights = counts.copy()
    weights.data = rarity[counts.indices] * counts.data * (BM25_K1 + 1)
    weights.data /= counts.data + BM25_K1 * (1 - BM25_B + BM25_B * relative)
    return counts, weights


def leading_stems(texts: list[str]) -> sparse.csr_array:
    """Unit-length TF-IDF in which early words, which say what an item is, count most.

    A stem is a word's first letters, which joins "cookie" and "cookies" in any language.
    """
    stems = [" ".join(stem for word in words(text) for stem in _stems(word)) for text in texts]
    weights, _ = word_counts(stems, least_texts=1, half_life=HALF_LIFE_WORDS)
    weights.data = np.sqrt(weights.data) * idf(weights, texts)[weights.indices]
    return unit_rows(weights)


def _stems(word: str) -> list[str]:
    if _UNSPACED.search(word):
        return [word[start : start + 2] for start in range(len(word) - 1)]
    return [word[:STEM_LETTERS]]
