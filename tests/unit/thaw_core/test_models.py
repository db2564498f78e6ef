"""The contract that every run's model keeps, after it is trained, saved and loaded."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from making import outputs_of
from toy import ITEMS, USERS, WARM, topic, training_task

from thaw_core.data.arrays import to_matrix
from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.errors import InputError
from thaw_core.hardware.kernels import dropout
from thaw_core.io import tables
from thaw_core.models import sasrec
from thaw_core.models.encoding import item_parts, query_rows
from thaw_core.models.items import ItemEncoder, TextItems
from thaw_core.models.signals import SIGNALS, Newness, TitleWords
from thaw_core.models.trained import Vocabulary, backbone_class, new_backbone
from thaw_core.ranking.scorers import scorer_from
from thaw_core.settings import Train
from thaw_core.settings.runs import BACKBONES, RUNS
from thaw_core.store import models
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.selection import ModelSelection

pytestmark = pytest.mark.usefixtures("one_thread")
FITS = topic(np.arange(ITEMS)) == topic(np.arange(USERS))[:, None]


@pytest.fixture(scope="module", params=RUNS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name, split, tmp_path_factory):
    task = training_task(tmp_path_factory.mktemp(name), split, name, epochs=6)
    if RUNS[name].is_trained:
        ModelSelection(task, DistributedContext()).train()
        task = task.model_copy(update={"inputs": task.inputs | outputs_of(task)})
    return models.load(name, task.inputs.get("model"), Catalog.read(task))


def scores_of(model, queries):
    items = to_matrix(next(item_parts(model))["vector"]).astype(np.float64)
    return scorer_from(model.scorer_parameters())(queries, items)


def toy_scores(model, split):
    return scores_of(model, to_matrix(query_rows(model, tables.read(split["moments"]))["vector"]))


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


def test_it_ranks_the_warm_items_of_a_users_topic_first(name, model, split):
    found = accuracy(toy_scores(model, split)[:, :WARM], FITS[:, :WARM])
    if name == "popular":
        assert found == pytest.approx(0.5, abs=0.05)
    else:
        assert found > 0.8


def test_it_orders_cold_items_exactly_when_it_has_text_or_real_preferences(name, model, split):
    found = accuracy(toy_scores(model, split)[:, WARM:], FITS[:, WARM:])
    is_blind = name == "popular" or name.endswith(("id", "shuffled"))
    assert found == pytest.approx(0.5, abs=0.12) if is_blind else found > 0.8


def test_only_a_model_of_user_ids_gives_a_new_user_the_popular_list(name, model, split):
    by_id = RUNS[name].is_trained and not backbone_class(RUNS[name]).reads_history
    users, histories = ["u0", "never seen"], Ragged.of(np.array([0, 0]), np.array([1, 1]))
    assert model.falls_back(users).tolist() == [False, by_id]
    scores = scores_of(model, model.query_vectors(users, histories))
    popular = tables.read(split["catalog"])["events"].to_numpy()
    assert (scores[1] == (popular if by_id else scores[0])).all()


@pytest.mark.parametrize("backbone", BACKBONES)
@torch.no_grad()
def test_sparks_scorer_computes_what_training_optimised(backbone, split, tmp_path):
    catalog = Catalog.read(training_task(tmp_path, split, "popular"))
    vocabulary = Vocabulary(items=catalog.ids.to_pylist(), users=["a", "b"])
    model = new_backbone(RUNS[f"{backbone}-id"], catalog, vocabulary, 8, Train(width=16)).eval()
    for parameter in model.parameters():
        parameter.normal_()
    items = model.items(torch.arange(ITEMS))
    queries = model.queries(torch.tensor([1, 0, 1]), items[:6], np.array([1, 3, 2]))
    targets = model.targets(items)
    scorer = scorer_from({k: v.detach().numpy() for k, v in model.scorer_parameters().items()})
    expected = model.scores(queries, targets)
    found = scorer(queries.numpy(), targets.double().numpy())
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(model.paired_scores(queries, targets[:3]), expected.diag())


@torch.no_grad()
def test_sasrec_does_not_look_ahead(split, tmp_path):
    catalog = Catalog.read(training_task(tmp_path, split, "popular"))
    model = new_backbone(RUNS["default"], catalog, Vocabulary(), 8, Train(width=16)).eval()
    history = model.items(torch.arange(8))
    states, after = model.states(torch.zeros(1), history, np.array([8]))
    early = model.queries(torch.zeros(1), history[:3], np.array([3]))
    torch.testing.assert_close(states[after[2]], early[0], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_shift_is_bounded_and_cold_items_have_none(split, tmp_path):
    catalog = Catalog.read(training_task(tmp_path, split, "popular"))
    items = TextItems(catalog, catalog.ids.to_pylist()[:WARM], 16, max_shift=0.5).eval()
    before = items(torch.arange(ITEMS))
    items.shift.table.normal_(std=100)
    moved = (items(torch.arange(ITEMS)) - before).norm(dim=1)
    assert moved.tolist() == pytest.approx([0.5] * WARM + [0] * (ITEMS - WARM), abs=1e-5)


def title_vectors(titles, fitted_on=None):
    fitted, given = (Catalog(pa.table({"title": each})) for each in (fitted_on or titles, titles))
    return TitleWords.fit(fitted).on(given, None).item_vectors()


TITLES = ["Acme red cup", "ACME blue pan", "Other red pan", "red", "red cup", None]


def test_a_rare_shared_word_makes_titles_more_alike_than_a_common_one():
    alike = title_vectors(TITLES) @ title_vectors(TITLES)[0]
    assert alike[1] > alike[2] > alike[5] == 0


def test_later_titles_leave_a_fitted_words_weight_be_and_may_bring_new_words():
    later = title_vectors([*TITLES, *["Acme thing"] * 20, "Zed mug", "Zed jug"], TITLES)
    np.testing.assert_array_equal(later[:6], title_vectors(TITLES))
    assert later[-1] @ later[-2] == pytest.approx(1)


def test_a_stored_model_keeps_its_scores_when_the_signals_defaults_change(
    split, tmp_path, monkeypatch
):
    class NarrowWords(TitleWords):
        width: int = 4

    class Another(Newness):
        name = "another"

    task = training_task(tmp_path, split, "default-no-llm", epochs=1)
    ModelSelection(task, DistributedContext()).train()
    load = partial(models.load, "default-no-llm", outputs_of(task)["model"], Catalog.read(task))
    before = toy_scores(load(), split)
    monkeypatch.setitem(SIGNALS, "title words", NarrowWords)
    monkeypatch.setitem(SIGNALS, "another", Another)
    np.testing.assert_array_equal(toy_scores(load(), split), before)


def test_training_that_diverges_is_refused_with_its_cause(split, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.randn", lambda *shape: torch.full(shape, torch.nan))
    with pytest.raises(InputError, match=r"lower train\.learning_rate"):
        ModelSelection(training_task(tmp_path, split, "sasrec-id"), DistributedContext()).train()


def test_sasrec_without_padding_is_torchs_own_transformer():
    torch.manual_seed(0)
    model = sasrec.SASRec(ItemEncoder(), 0, 30, Train(width=16, layers=2)).double().eval()
    torch.nn.init.normal_(model.positions)
    lengths = np.array([3, 30, 1, 7, 4, 12])
    events = torch.randn(lengths.sum(), 16).double()
    states, after = model.states(torch.zeros(6), events, lengths)
    for history, found in zip(*(x.split([*lengths]) for x in (events, states[after])), strict=True):
        expected = (history * 4 + model.positions[: len(history)])[None]
        for block in model.blocks:
            expected = block(expected, torch.ones(len(history), len(history)).triu(1).bool())
        torch.testing.assert_close(found, model.norm(expected)[0])


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(333, 301), rate)
    assert (dropped == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
