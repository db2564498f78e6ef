"""Items as their words."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.hashing import rehash, seed_of
from thaw_core.data.ragged import Ragged
from thaw_core.models.recommender import unit_length


def words(text: str) -> list[str]:
    return re.findall(r"\w\w+", text.casefold())


def shared_words(texts: list[str], least_texts: int = 2) -> list[str]:
    """By default those of two texts or more: only they can make one item like another."""
    counts = Counter(word for text in texts for word in set(words(text)))
    return sorted(word for word, count in counts.items() if count >= least_texts)


def bags(texts: list[str], vocabulary: list[str]) -> Ragged:
    """Each text's words as positions in the vocabulary. Other words are left out."""
    position = {word: n for n, word in enumerate(vocabulary)}
    found = [[position[word] for word in words(text) if word in position] for text in texts]
    values = np.array([n for bag in found for n in bag], np.int64)
    return Ragged.of(values, np.array([len(bag) for bag in found], np.int64))


def word_counts(
    texts: list[str], least_texts: int, half_life: float = np.inf
) -> tuple[sparse.csr_array, list[str]]:
    """[texts, words], and those words. A word counts half for every `half_life` words before it."""
    vocabulary = shared_words(texts, least_texts)
    bag = bags(texts, vocabulary)
    entries = 0.5 ** (bag.positions / half_life), (bag.owners, bag.values)
    return sparse.coo_array(entries, (len(texts), len(vocabulary))).tocsr(), vocabulary


def texts_having(counts: sparse.csr_array) -> NDArray:
    return np.bincount(counts.indices, minlength=counts.shape[1])


def idf(counts: sparse.csr_array, texts: list[str]) -> NDArray:
    return smooth_idf(sum(map(bool, texts)), texts_having(counts))


def smooth_idf(texts: int, having: NDArray) -> NDArray:
    return 1 + np.log((1 + texts) / (1 + having))


def tfidf(texts: list[str], least_texts: int = 2) -> tuple[sparse.csr_array, list[str]]:
    """[texts, words] TF-IDF weights, and those words."""
    counts, vocabulary = word_counts(texts, least_texts)
    counts.data = (1 + np.log(counts.data)) * idf(counts, texts)[counts.indices]
    return counts, vocabulary


def unit_rows(weights: sparse.csr_array) -> sparse.csr_array:
    lengths = np.maximum(np.sqrt(weights.power(2).sum(axis=1)), 1e-12)
    return sparse.diags_array(1 / lengths) @ weights


def sketch(weights: sparse.csr_array, vocabulary: list[str], width: int) -> NDArray[np.float64]:
    """Word weights folded by a signed hash into unit-length dense vectors."""
    hashes = rehash(np.array([seed_of(word) for word in vocabulary], np.int64))
    signs, columns = 1 - 2 * (hashes % 2), hashes // 2 % width
    fold = sparse.coo_array((signs, (np.arange(len(signs)), columns)), (len(signs), width))
    return unit_length((weights @ fold).toarray())
