"""The contract that every run's model keeps, after it is trained, saved and loaded."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from making import outputs_of
from toy import ITEMS, TABLES, USERS, WARM, topic, toy_data, training_task

from thaw_core.data.arrays import to_matrix
from thaw_core.data.ragged import Ragged
from thaw_core.models.encoding import item_parts, query_rows
from thaw_core.models.registry import model_class
from thaw_core.models.signals import SIGNALS, Newness, TitleWords
from thaw_core.ranking.scorers import scorer_from
from thaw_core.settings.runs import RUNS
from thaw_core.store import models
from thaw_core.store.catalog import read_catalog
from thaw_core.store.training import train_and_save
from thaw_core.training.distributed import DistributedContext

pytestmark = pytest.mark.usefixtures("one_thread")
FITS = topic(np.arange(ITEMS)) == topic(np.arange(USERS))[:, None]


@pytest.fixture(
    scope="module", params=[name for name, run in RUNS.items() if run.has_frozen_vectors]
)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name, split, tmp_path_factory):
    task = training_task(tmp_path_factory.mktemp(name), split, name, epochs=6)
    if RUNS[name].is_trained:
        train_and_save(task, DistributedContext())
    return models.load(
        name,
        outputs_of(task)["model"] if RUNS[name].is_trained else None,
        read_catalog(split["catalog"], split["text_vectors"]),
    )


def scores_of(model, queries):
    items = to_matrix(next(item_parts(model, ITEMS))["vector"]).astype(np.float64)
    return scorer_from(model.scorer_parameters())(queries, items)


def toy_scores(model):
    return scores_of(model, to_matrix(query_rows(model, TABLES["moments"])["vector"]))


def accuracy(scores, fits):
    """How often an item of the user's topic beats another; ties count half."""
    rows = zip(scores, fits, strict=True)
    return np.mean([np.sign(row[fit, None] - row[~fit]).mean() for row, fit in rows]) / 2 + 0.5


def test_every_item_gets_a_score_even_for_a_new_user_with_only_a_textless_cold_item(model):
    history = Ragged.of(np.array([ITEMS - 1]), np.array([1]))
    scores = scores_of(model, model.query_vectors(["never seen"], history))
    assert scores.shape == (1, ITEMS)
    assert np.isfinite(scores).all()


def test_a_query_vector_does_not_depend_on_its_batch(model):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 9, size=21)
    histories = Ragged.of(rng.integers(ITEMS, size=lengths.sum()), lengths)
    users = [f"u{n}" for n in range(21)]
    alone = [model.query_vectors([users[n]], histories.take(np.array([n]))) for n in range(21)]
    together = model.query_vectors(users, histories)
    np.testing.assert_array_equal(np.vstack(alone).astype("f4"), together.astype("f4"))


def test_it_ranks_the_warm_items_of_a_users_topic_first(name, model):
    found = accuracy(toy_scores(model)[:, :WARM], FITS[:, :WARM])
    if name == "popular":
        assert found == pytest.approx(0.5, abs=0.05)
    else:
        assert found > 0.8


def test_it_orders_cold_items_exactly_when_it_has_text_or_real_preferences(name, model):
    found = accuracy(toy_scores(model)[:, WARM:], FITS[:, WARM:])
    is_blind = name == "popular" or name.endswith(("id", "shuffled"))
    if is_blind:
        assert found == pytest.approx(0.5, abs=0.12)
    else:
        assert found > 0.8


def test_only_a_model_of_user_ids_gives_a_new_user_the_popular_list(name, model):
    by_id = not getattr(model_class(RUNS[name]), "reads_history", True)
    assert by_id or not name.startswith("neumf")
    users, histories = ["u0", "never seen"], Ragged.of(np.array([0, 0]), np.array([1, 1]))
    assert model.falls_back(users).tolist() == [False, by_id]
    scores = scores_of(model, model.query_vectors(users, histories))
    popular = TABLES["catalog"]["events"].to_numpy()
    assert (scores[1] == (popular if by_id else scores[0])).all()


def test_a_stored_model_keeps_its_scores_when_the_signals_defaults_change(
    split, tmp_path, monkeypatch
):
    class NarrowWords(TitleWords):
        width: int = 4

    class Another(Newness):
        name = "another"

    task = training_task(tmp_path, split, "default-no-llm", epochs=1)
    train_and_save(task, DistributedContext())
    load = partial(
        models.load,
        "default-no-llm",
        outputs_of(task)["model"],
        read_catalog(split["catalog"], split["text_vectors"]),
    )
    before = toy_scores(load())
    monkeypatch.setitem(SIGNALS, "title words", NarrowWords)
    monkeypatch.setitem(SIGNALS, "another", Another)
    np.testing.assert_array_equal(toy_scores(load()), before)


def test_a_blended_run_can_be_loaded_without_its_blend(split, tmp_path):
    task = training_task(tmp_path, split, "default-no-llm", epochs=1)
    train_and_save(task, DistributedContext())
    load = partial(
        models.load, "default-no-llm", outputs_of(task)["model"], toy_data("default").catalog
    )
    bare = load(blended=False).item_vectors()
    assert bare.shape == (ITEMS, 16)
    np.testing.assert_array_equal(bare, load().signals.item_block(np.arange(ITEMS))["backbone"])


def test_the_example_in_the_docs_learns_each_users_topic():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len([line for line in example.splitlines() if line]) <= 10
    exec(example, names := {})
    scores = names["scores"][0]
    assert scores.shape == (100,)
    assert (np.argsort(-scores)[:10] % 4 == 1).all()
