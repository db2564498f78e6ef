import pyarrow as pa
import pytest
from corpora import TITLES, make_corpus

from thaw.config import parse_assignments, settings_from
from thaw_core.errors import InputError

NUMBERS = [
    *("similar.k", "similar.diversity", "review.tasks", "backbone.layers", "backbone.tokens"),
    *("tune.epochs", "tune.batch_texts", "tune.learning_rate", "tune.masked", "tune.beta"),
]


@pytest.mark.parametrize("name", NUMBERS)
def test_an_absurd_number_is_refused_by_the_settings_name(name):
    for value in ("-1", "99999999999999999999", "1e300", "nan", "true"):
        with pytest.raises(InputError, match=f"The setting {name} cannot be"):
            settings_from(parse_assignments([f"{name}={value}"]))


def test_an_empty_backbone_is_refused():
    with pytest.raises(InputError, match=r"backbone\.model cannot be ''"):
        settings_from(parse_assignments(["backbone.model="]))


def test_vectors_of_a_diverged_tuning_give_no_lists():
    rows = {"item_id": list(TITLES), "vector": [[float("nan"), 1.0]] * len(TITLES)}
    corpus = make_corpus(vectors=pa.table(rows))
    with pytest.raises(InputError, match=r"lower tune\.learning_rate"):
        corpus.build_index("ct")
