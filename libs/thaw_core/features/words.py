"""Bag-of-words features: tokens, word counts, TF-IDF and feature hashing."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.hashing import rehash, seed_of
from thaw_core.data.ragged import Ragged
from thaw_core.features.vectors import unit_length


def words(text: str) -> list[str]:
    """Split a text into case-folded tokens of two characters or more."""
    return re.findall(r"\w\w+", text.casefold())


def shared_words(texts: list[str], least_texts: int = 2) -> list[str]:
    """The sorted words that occur in at least `least_texts` texts.

    The default drops the words of a single text, which cannot make two items similar.
    """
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
    """Count each text's words.

    Args:
        least_texts: The minimum document frequency of a word.
        half_life: A word counts half as much for every `half_life` words before it in its text.

    Returns:
        The [texts, words] counts, and the word of each column.
    """
    vocabulary = shared_words(texts, least_texts)
    bag = bags(texts, vocabulary)
    entries = 0.5 ** (bag.positions / half_life), (bag.owners, bag.values)
    return sparse.coo_array(entries, (len(texts), len(vocabulary))).tocsr(), vocabulary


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
    """scikit-learn's TF-IDF, with sublinear term frequencies and a state that JSON can hold.

    scikit-learn is imported on first use, because most users of this module never need it.
    """

    documents: int
    """How many non-empty texts it was fitted on."""
    frequencies: dict[str, int]
    """The document frequency of each word, in column order."""

    @classmethod
    def fit(cls, texts: list[str], least_texts: int = 2) -> Self:
        """Fit on the words that occur in at least `least_texts` texts. There may be none."""
        from sklearn.feature_extraction.text import CountVectorizer

        documents = sum(map(bool, texts))
        if not any(map(words, texts)):  # scikit-learn refuses an empty vocabulary
            return cls(documents, {})
        counter = CountVectorizer(analyzer=words)
        frequencies = texts_having(counter.fit_transform(texts)).tolist()
        found = zip(counter.get_feature_names_out(), frequencies, strict=True)
        return cls(documents, {word: count for word, count in found if count >= least_texts})

    @property
    def vocabulary(self) -> list[str]:
        return list(self.frequencies)

    def transform(self, texts: list[str]) -> sparse.csr_array:
        """The [texts, vocabulary] weights, not normalised. Unknown words are ignored."""
        from sklearn.feature_extraction.text import TfidfVectorizer

        if not texts or not self.frequencies:
            return sparse.csr_array((len(texts), len(self.frequencies)))
        vectorizer = TfidfVectorizer(
            analyzer=words, vocabulary=self.vocabulary, sublinear_tf=True, norm=None
        )
        vectorizer.idf_ = smooth_idf(self.documents, np.array([*self.frequencies.values()]))
        return sparse.csr_array(vectorizer.transform(texts))


def tfidf(texts: list[str], least_texts: int = 2) -> tuple[sparse.csr_array, list[str]]:
    """Fit and transform: the [texts, words] TF-IDF weights, and the word of each column."""
    fitted = Tfidf.fit(texts, least_texts)
    return fitted.transform(texts), fitted.vocabulary


def unit_tfidf(texts: list[str], least_texts: int = 2) -> sparse.csr_array:
    """The [texts, words] TF-IDF matrix with unit-length rows, whose dot products are cosines."""
    return unit_rows(tfidf(texts, least_texts)[0])


def unit_rows(weights: sparse.csr_array) -> sparse.csr_array:
    """Scale each row of a sparse matrix to an L2 norm of one. An empty row stays empty."""
    lengths = np.maximum(np.sqrt(weights.power(2).sum(axis=1)), 1e-12)
    return sparse.diags_array(1 / lengths) @ weights


def sketch(weights: sparse.csr_array, vocabulary: list[str], width: int) -> NDArray[np.float64]:
    """Reduce [texts, words] weights to unit-length [texts, width] vectors, by feature hashing."""
    hashes = rehash(np.array([seed_of(word) for word in vocabulary], np.int64))
    signs, columns = 1 - 2 * (hashes % 2), hashes // 2 % width
    fold = sparse.coo_array((signs, (np.arange(len(signs)), columns)), (len(signs), width))
    return unit_length((weights @ fold).toarray())
