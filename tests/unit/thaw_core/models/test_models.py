"""The backbones, the item encoders and the title signal."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from toy import ITEMS, WARM, toy_config, toy_data

from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.errors import InputError
from thaw_core.hardware.kernels import dropout
from thaw_core.models import sasrec
from thaw_core.models.dataset import TrainingData
from thaw_core.models.items import ItemEncoder, TextItemEncoder
from thaw_core.models.neural import NeuralRecommender, Vocabulary, new_backbone
from thaw_core.models.signals import TitleWords
from thaw_core.ranking.scorers import scorer_from
from thaw_core.settings import Train
from thaw_core.settings.runs import BACKBONES, RUNS
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.selection import fit_model

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.mark.parametrize("backbone", BACKBONES)
@torch.no_grad()
def test_sparks_scorer_computes_what_training_optimised(backbone):
    catalog = toy_data("popular").catalog
    vocabulary = Vocabulary(items=catalog.ids.to_pylist(), users=["a", "b"])
    model = new_backbone(RUNS[f"{backbone}-id"], catalog, vocabulary, 8, Train(width=16)).eval()
    for parameter in model.parameters():
        parameter.normal_()
    items = model.items(np.arange(ITEMS))
    queries = model.queries(np.array([1, 0, 1]), items[:6], np.array([1, 3, 2]))
    targets = model.targets(items)
    scorer = scorer_from({k: v.detach().numpy() for k, v in model.scorer_parameters().items()})
    expected = model.scores(queries, targets)
    # The first column is for users whom the model does not know.
    found = scorer(
        *(np.pad(side.double().numpy(), ((0, 0), (1, 0))) for side in (queries, targets))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(model.paired_scores(queries, targets[:3]), expected.diag())


@torch.no_grad()
def test_sasrec_does_not_look_ahead():
    catalog = toy_data("popular").catalog
    model = new_backbone(RUNS["default"], catalog, Vocabulary(), 8, Train(width=16)).eval()
    history = model.items(np.arange(8))
    states, after = model.states(np.zeros(1), history, np.array([8]))
    early = model.queries(np.zeros(1), history[:3], np.array([3]))
    torch.testing.assert_close(states[after[2]], early[0], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_shift_is_bounded_and_cold_items_have_none():
    catalog = toy_data("popular").catalog
    items = TextItemEncoder(catalog, catalog.ids.to_pylist()[:WARM], 16, max_shift=0.5).eval()
    before = items(np.arange(ITEMS))
    items.shift.table.normal_(std=100)
    moved = (items(np.arange(ITEMS)) - before).norm(dim=1)
    assert moved.tolist() == pytest.approx([0.5] * WARM + [0] * (ITEMS - WARM), abs=1e-5)


def title_vectors(titles, fitted_on=None):
    fitted, given = (Catalog(pa.table({"title": each})) for each in (fitted_on or titles, titles))
    return TitleWords.fit(fitted).encoder(given, None).item_vectors()


TITLES = ["Acme red cup", "ACME blue pan", "Other red pan", "red", "red cup", None]


def test_a_rare_shared_word_makes_titles_more_alike_than_a_common_one():
    alike = title_vectors(TITLES) @ title_vectors(TITLES)[0]
    assert alike[1] > alike[2] > alike[5] == 0


def test_later_titles_leave_a_fitted_words_weight_be_and_may_bring_new_words():
    later = title_vectors([*TITLES, *["Acme thing"] * 20, "Zed mug", "Zed jug"], TITLES)
    np.testing.assert_array_equal(later[:6], title_vectors(TITLES))
    assert later[-1] @ later[-2] == pytest.approx(1)


def test_training_that_diverges_is_refused_with_its_cause(monkeypatch):
    monkeypatch.setattr("torch.randn", lambda *shape: torch.full(shape, torch.nan))
    with pytest.raises(InputError, match=r"lower train\.learning_rate"):
        fit_model(toy_data("sasrec-id"), toy_config("sasrec-id"), DistributedContext())


def test_sasrec_without_padding_is_torchs_own_transformer():
    torch.manual_seed(0)
    model = sasrec.SASRec(ItemEncoder(), 0, 30, Train(width=16, layers=2)).double().eval()
    torch.nn.init.normal_(model.positions)
    lengths = np.array([3, 30, 1, 7, 4, 12])
    events = torch.randn(lengths.sum(), 16).double()
    states, after = model.states(np.zeros(6), events, lengths)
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


def test_arrays_become_sequences_that_hold_each_event_once_with_the_one_before_it():
    data = TrainingData.from_arrays([7, 8, 7, 7, 7, 7], [5, 0, 1, 2, 1, 3], max_history=2)
    rows = data.sequences.to_table(columns=["user_id", "previous", "items"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        ("7", [2, 1], [1, 3]),
        ("7", [5, 1], [1, 2]),
        ("7", [-1], [5]),
        ("8", [-1], [0]),
    ]
    assert np.flatnonzero(data.catalog.is_cold).tolist() == [4]


@pytest.mark.parametrize(
    ("users", "items"), [([], []), ([1], [1, 2]), ([1], ["mug"]), ([1], [-1]), ([1], [0.5])]
)
def test_malformed_arrays_are_refused(users, items):
    with pytest.raises(InputError, match="items must be"):
        TrainingData.from_arrays(users, items)


def test_a_model_reads_the_end_of_a_long_history_and_refuses_to_train_on_one():
    data, config = TrainingData.from_arrays([0] * 20, range(20)), toy_config("sasrec-id", epochs=1)
    with pytest.raises(InputError, match="raise max_history from 8"):
        NeuralRecommender.fit(data, config)
    model = NeuralRecommender.fit(TrainingData.from_arrays([0] * 20, range(20), 8), config)
    whole, end = (model.score(["0"], Ragged.from_rows([np.arange(n, 20)])) for n in (0, 12))
    np.testing.assert_array_equal(whole, end)
