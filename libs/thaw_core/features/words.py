"""Bag-of-words features: tokens, word counts, TF-IDF and feature hashing."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.hashing import rehash, seed_of
from thaw_core.data.ragged import Ragged


def words(text: str) -> list[str]:
    """Split a text into case-folded tokens of two characters or more."""
    return re.findall(r"\w\w+", text.casefold())


@dataclass(frozen=True)
class _Tokens:
    """Texts as word numbers. Equal texts are tokenised once, and share a bag."""

    bags: Ragged
    words: list[str]
    bag_of_text: NDArray[np.int64]

    @classmethod
    def of(cls, texts: list[str]) -> Self:
        bag_of: dict[str, int] = defaultdict(count().__next__)
        number_of: dict[str, int] = defaultdict(count().__next__)
        bag_of_text = np.fromiter(map(bag_of.__getitem__, texts), np.int64, len(texts))
        numbers: list[int] = []
        offsets = [0]
        for text in bag_of:
            numbers += map(number_of.__getitem__, words(text))
            offsets.append(len(numbers))
        return cls(
            Ragged(np.array(numbers, np.int64), np.array(offsets)), [*number_of], bag_of_text
        )

    def frequencies(self, least_texts: int) -> dict[str, int]:
        """The document frequency of each word that reaches `least_texts`, in sorted order."""
        has_word = _counts(self.bags, len(self.words)).sign()
        having = np.bincount(self.bag_of_text, minlength=len(self.bags)) @ has_word
        found = zip(self.words, having.astype(int).tolist(), strict=True)
        return dict(sorted(each for each in found if each[1] >= least_texts))

    def within(self, vocabulary: list[str]) -> Ragged:
        """Each bag's words as positions in the vocabulary. Other words are left out."""
        position = {word: n for n, word in enumerate(vocabulary)}
        values = np.array([position.get(w, -1) for w in self.words], np.int64)[self.bags.values]
        return Ragged(values, self.bags.offsets).where(values >= 0)


def _counts(bags: Ragged, width: int, half_life: float = np.inf) -> sparse.csr_array:
    entries = 0.5 ** (bags.positions / half_life), (bags.owners, bags.values)
    return sparse.coo_array(entries, (len(bags), width)).tocsr()


def shared_words(texts: list[str], least_texts: int = 2) -> list[str]:
    """The sorted words that occur in at least `least_texts` texts.

    The default drops the words of a single text, which cannot make two items similar.
    """
    return list(_Tokens.of(texts).frequencies(least_texts))


def bags(texts: list[str], vocabulary: list[str]) -> Ragged:
    """Each text's words as positions in the vocabulary. Other words are left out."""
    tokens = _Tokens.of(texts)
    return tokens.within(vocabulary).take(tokens.bag_of_text)


def word_counts(
    texts: list[str], least_texts: int, half_life: float = np.inf
) -> tuple[sparse.csr_array, list[str]]:
    """Count each text's words.

    Args:
        least_texts: The minimum document frequency of a word.
        half_life: A word counts half as much for every `half_life` words before it in its text.

    Returns:
        The [texts, words] counts, and the word of each column.
    """
    tokens = _Tokens.of(texts)
    vocabulary = list(tokens.frequencies(least_texts))
    counts = _counts(tokens.within(vocabulary), len(vocabulary), half_life)
    return counts[tokens.bag_of_text], vocabulary


def texts_having(counts: sparse.csr_array) -> NDArray:
    """The document frequency of each word, from [texts, words] counts."""
    return np.bincount(counts.indices, minlength=counts.shape[1])


def idf(counts: sparse.csr_array, texts: list[str]) -> NDArray:
    """The smoothed inverse document frequency of each word. Empty texts are not counted."""
    return smooth_idf(sum(map(bool, texts)), texts_having(counts))


def smooth_idf(texts: int, having: NDArray) -> NDArray:
    """scikit-learn's smoothed IDF, of words that occur in `having` of `texts` documents."""
    return 1 + np.log((1 + texts) / (1 + having))


@dataclass(frozen=True)
class Tfidf:
    """TF-IDF as scikit-learn defines it, with sublinear term frequencies. JSON can hold it."""

    documents: int
    """How many non-empty texts it was fitted on."""
    frequencies: dict[str, int]
    """The document frequency of each word, in column order."""

    @classmethod
    def fit(cls, texts: list[str], least_texts: int = 2) -> Self:
        """Fit on the words that occur in at least `least_texts` texts. There may be none."""
        return cls(sum(map(bool, texts)), _Tokens.of(texts).frequencies(least_texts))

    @property
    def vocabulary(self) -> list[str]:
        return list(self.frequencies)

    def transform(self, texts: list[str]) -> sparse.csr_array:
        """The [texts, vocabulary] weights, not normalised. Unknown words are ignored."""
        return self._weights(_Tokens.of(texts))

    def _weights(self, tokens: _Tokens) -> sparse.csr_array:
        weights = _counts(tokens.within(self.vocabulary), len(self.frequencies))
        rarity = smooth_idf(self.documents, np.array([*self.frequencies.values()]))
        weights.data = (np.log(weights.data) + 1) * rarity[weights.indices]
        return weights[tokens.bag_of_text]


def tfidf(texts: list[str], least_texts: int = 2) -> tuple[sparse.csr_array, list[str]]:
    """Fit and transform: the [texts, words] TF-IDF weights, and the word of each column."""
    tokens = _Tokens.of(texts)
    fitted = Tfidf(sum(map(bool, texts)), tokens.frequencies(least_texts))
    return fitted._weights(tokens), fitted.vocabulary


def unit_tfidf(texts: list[str], least_texts: int = 2) -> sparse.csr_array:
    """The [texts, words] TF-IDF matrix with unit-length rows, whose dot products are cosines."""
    return unit_rows(tfidf(texts, least_texts)[0])


def unit_rows(weights: sparse.csr_array) -> sparse.csr_array:
    """Scale each row of a sparse matrix to an L2 norm of one. An empty row stays empty."""
    rows = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    lengths = np.maximum(np.sqrt(np.bincount(rows, weights.data**2)), 1e-12)
    entries = weights.data / lengths[rows], weights.indices.copy(), weights.indptr.copy()
    return sparse.csr_array(entries, weights.shape)


def sketch(weights: sparse.csr_array, vocabulary: list[str], width: int) -> sparse.csr_array:
    """Reduce [texts, words] weights to unit-length [texts, width] vectors, by feature hashing."""
    hashes = rehash(np.array([seed_of(word) for word in vocabulary], np.int64))
    signs, columns = 1 - 2 * (hashes % 2), hashes // 2 % width
    fold = sparse.coo_array((signs, (np.arange(len(signs)), columns)), (len(signs), width))
    return unit_rows(weights @ fold).tocsr()
