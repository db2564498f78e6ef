"""Sparse word weights for the lexical methods."""

import re
from functools import cache

import numpy as np
from scipy import sparse

from thaw_core.features.words import idf, texts_having, unit_rows, word_counts, words

BM25_K1, BM25_B = 1.5, 0.75
STEM_LETTERS = 5
HALF_LIFE_WORDS = 4
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
"""Thai, Japanese and Chinese, which put no spaces between words."""


def bm25(texts: list[str]) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return [texts, words] query and document matrices, whose product is the BM25 score."""
    counts, _ = word_counts(texts, least_texts=1)
    document_frequency, lengths = texts_having(counts), counts.sum(axis=1)
    documents = np.count_nonzero(lengths)
    inverse_frequency = np.log1p(
        (documents - document_frequency + 0.5) / (document_frequency + 0.5)
    )
    relative_length = np.repeat(lengths * documents / max(1, lengths.sum()), np.diff(counts.indptr))
    weights = counts.copy()
    weights.data = inverse_frequency[counts.indices] * counts.data * (BM25_K1 + 1)
    weights.data /= counts.data + BM25_K1 * (1 - BM25_B + BM25_B * relative_length)
    return counts, weights


def leading_stems(texts: list[str]) -> sparse.csr_array:
    """Return unit-length TF-IDF rows of word stems, in which earlier words weigh more.

    A text's first words usually say what the item is. A stem is a word's first five letters, which
    matches "cookie" with "cookies" without knowing the language.
    """
    stems_of = cache(lambda word: " ".join(_stems(word)))
    stems = [" ".join(map(stems_of, words(text))) for text in texts]
    weights, _ = word_counts(stems, least_texts=1, half_life=HALF_LIFE_WORDS)
    weights.data = np.sqrt(weights.data) * idf(weights, texts)[weights.indices]
    return unit_rows(weights)


def _stems(word: str) -> list[str]:
    """Return a word's stem, or its character bigrams in a script that has no spaces."""
    if _UNSPACED.search(word):
        return [word[start : start + 2] for start in range(len(word) - 1)]
    return [word[:STEM_LETTERS]]
