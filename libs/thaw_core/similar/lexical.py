"""The weights of each text's words, for the methods that match words."""

import re

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.models.words import bags, shared_words, unit_rows, words

BM25_K1, BM25_B = 1.5, 0.75
STEM_LETTERS = 5
HALF_LIFE_WORDS = 4
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
"""Thai, Japanese and Chinese, which put no spaces between words."""


def bm25(texts: list[str]) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Each text as a query, which is its word counts, and as a document."""
    counts = _counted(texts, np.inf)
    having, lengths = _having(counts), counts.sum(axis=1)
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
    weights = _counted(stems, HALF_LIFE_WORDS)
    rarity = 1 + np.log((1 + sum(map(bool, texts))) / (1 + _having(weights)))
    weights.data = np.sqrt(weights.data) * rarity[weights.indices]
    return unit_rows(weights)


def _stems(word: str) -> list[str]:
    if _UNSPACED.search(word):
        return [word[start : start + 2] for start in range(len(word) - 1)]
    return [word[:STEM_LETTERS]]


def _counted(texts: list[str], half_life: float) -> sparse.csr_array:
    """A word counts half as much for every `half_life` words before it."""
    vocabulary = shared_words(texts, least_texts=1)
    bag = bags(texts, vocabulary)
    entries = 0.5 ** (bag.positions / half_life), (bag.owners, bag.values)
    return sparse.coo_array(entries, (len(texts), len(vocabulary))).tocsr()


def _having(counts: sparse.csr_array) -> NDArray:
    return np.bincount(counts.indices, minlength=counts.shape[1])
