import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from thaw_core.features.words import Tfidf, unit_tfidf, words

TITLES = ["Red red cup", "RED pan", "blue cup", "a mug", ""]


def test_the_weights_are_sublinear_counts_times_the_smoothed_idf_of_the_non_empty_texts():
    fitted = Tfidf.fit(TITLES)
    assert fitted == Tfidf(documents=4, frequencies={"cup": 2, "red": 2})
    found = fitted.transform(["red red cup", "green pan"]).toarray()
    np.testing.assert_allclose(found, (1 + np.log(5 / 3)) * np.array([[1, 1 + np.log(2)], [0, 0]]))


def test_rows_have_unit_length_unless_they_have_no_shared_word():
    lengths = np.linalg.norm(unit_tfidf(TITLES).toarray(), axis=1)
    np.testing.assert_allclose(lengths, [1, 1, 1, 0, 0])


@pytest.mark.parametrize("texts", [[], [""], ["a", "-"], ["red", "blue"]])
def test_texts_that_share_no_word_give_no_column(texts):
    assert unit_tfidf(texts).shape == (len(texts), 0)


def test_repeated_texts_get_the_weights_of_scikit_learn():
    texts = [*TITLES[:4], "a mug", "RED pan", "green jug", "RED pan"]
    expected = TfidfVectorizer(analyzer=words, min_df=2, sublinear_tf=True).fit_transform(texts)
    np.testing.assert_allclose(unit_tfidf(texts).toarray(), expected.toarray())
