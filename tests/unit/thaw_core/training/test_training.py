import copy
import logging
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from toy import TABLES, USERS, toy_config, toy_data

from thaw_core.data.catalog import Catalog
from thaw_core.io.storage import StoredPath
from thaw_core.models.blend import PRIOR, Signals
from thaw_core.models.lookup import SparseLookup
from thaw_core.models.metadata import Hyperparameters
from thaw_core.models.neural import new_backbone
from thaw_core.models.recommender import Popular
from thaw_core.training import segments
from thaw_core.training import validation as validating
from thaw_core.training.adam import LazyAdam
from thaw_core.training.blending import fit_blend
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.losses import preference_loss, sampled_softmax
from thaw_core.training.selection import UNVALIDATED_EPOCHS, ModelSelection
from thaw_core.training.trainer import Trainer
from thaw_core.training.validation import Validation

pytestmark = pytest.mark.usefixtures("one_thread")


def selection_of(run, context=None, tables=TABLES, checkpoints=None, **train):
    return ModelSelection(toy_data(run, tables), toy_config(run, **train), context, checkpoints)


def backbone(selection):
    torch.manual_seed(0)
    return new_backbone(
        selection.run, selection.catalog, selection.vocabulary, 8, selection.settings
    )


def test_the_preference_loss_is_bpr_for_hard_labels_and_least_at_a_soft_one():
    a, b = torch.tensor([2.0, 2.0]), torch.tensor([0.5, 0.5])
    bpr = -torch.nn.functional.logsigmoid(torch.tensor([1.5, -1.5]))
    torch.testing.assert_close(preference_loss(a, b, torch.tensor([1.0, 0.0])), bpr)
    gap = torch.tensor([math.log(0.7 / 0.3)], requires_grad=True)
    preference_loss(gap, torch.zeros(1), torch.tensor([0.7])).backward()
    assert gap.grad.item() == pytest.approx(0, abs=1e-6)


def test_sampled_softmax_over_every_item_is_the_full_softmax():
    logits, targets = torch.arange(12.0).reshape(3, 4).sin(), torch.tensor([0, 3, 1])
    found = sampled_softmax(logits[range(3), targets], logits, targets[:, None] == torch.arange(4))
    full = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(found, full)


def in_segments(monkeypatch, count):
    monkeypatch.setattr(segments, "SEGMENT_EVENTS", USERS * 8 // count + 1)


def on_workers(size, work):
    """Run `work` on threads that all-reduce in memory. Returns their results and the sizes sent."""
    barrier, posted, sizes = threading.Barrier(size, timeout=20), [None] * size, []

    def all_reduce(rank, tensor):
        posted[rank] = tensor.clone()
        sizes.append(tensor.numel())
        barrier.wait()
        tensor.copy_(sum(posted))
        barrier.wait()

    contexts = [
        DistributedContext(rank, size, "cpu", partial(all_reduce, rank)) for rank in range(size)
    ]
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, contexts)), sizes


@pytest.mark.parametrize("negatives", ["in-batch", "uniform"])
@pytest.mark.parametrize("run", ["sasrec-aug", "neumf-shuffled", "sasrec-content"])
def test_the_gradients_of_three_workers_add_up_to_those_of_one(monkeypatch, run, negatives):
    in_segments(monkeypatch, 3)
    select = partial(selection_of, run, dropout=0, negatives=negatives)
    start = backbone(select())

    def gradients(context):
        model, found = copy.deepcopy(start), []
        for losses in select(context).objective.epoch_losses(model, 0, preference_weight=1):
            model.zero_grad()
            next(losses).backward()
            context.add_gradients(model)
            found += [parameter.grad.to_dense().ravel() for parameter in model.parameters()]
        return torch.cat(found)

    whole = gradients(DistributedContext())
    for shared in on_workers(3, gradients)[0]:
        torch.testing.assert_close(shared, whole, atol=1e-5, rtol=1e-4)


def test_an_epoch_streams_each_sequence_once_and_a_worker_holds_a_share_of_one_segment(monkeypatch):
    in_segments(monkeypatch, 4)

    def keys(context):
        stream = selection_of("sasrec-id", context).objective.segments
        return [events.keys for events in stream.read(stream.order(0))]

    held = [piece for pieces in on_workers(2, keys)[0] for piece in pieces]
    assert (len(held), max(map(len, held)) < USERS / 4) == (8, True)
    assert sorted(np.concatenate(held)) == sorted(TABLES["sequences"]["key"].to_numpy())


def test_workers_share_sampled_preferences_evenly():
    """Sampling keeps only the lowest keys, so ranges of keys would not do."""
    rows = TABLES["preferences"]
    rows = rows.set_column(0, "key", pa.array(np.abs(rows["key"].to_numpy()) // 100))
    select = partial(selection_of, "default", tables=TABLES | {"preferences": rows})
    counts, _ = on_workers(2, lambda context: len(select(context).objective.pairs.keys))
    assert sum(counts) == len(rows)
    assert min(counts) > len(rows) / 3


class Embedded(torch.nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.table = torch.nn.Parameter(torch.arange(rows * 4.0).reshape(rows, 4).sin())
        self.scale, self.lookup = torch.nn.Parameter(torch.ones(4)), SparseLookup("table")

    def forward(self, rows):
        return (self.lookup(self.table, rows) * self.scale - 0.3).square().sum()


def test_lazy_updates_end_where_plain_adam_does():
    lazy, plain = Embedded(60), Embedded(60)
    ours, theirs = LazyAdam(lazy, 0.01), torch.optim.Adam(plain.parameters(), 0.01)
    for rows in np.random.default_rng(0).zipf(1.3, (150, 3)) % 50:
        for model, optimizer in ((lazy, ours), (plain, theirs)):
            optimizer.zero_grad()
            model(rows).backward()
            if model is plain:
                plain.table.grad = plain.table.grad.to_dense()
            optimizer.step()
    assert (lazy.table - plain.table).abs().max() > 0.01
    ours.flush()
    torch.testing.assert_close(lazy.state_dict(), plain.state_dict(), atol=2e-5, rtol=0)


def test_a_step_writes_and_sends_only_the_rows_that_it_touched():
    def two_steps(context):
        model = Embedded(10_000)
        optimizer, tables_seen = LazyAdam(model, 0.1), []
        for rows in ([context.rank], [5, 5 + context.rank]):
            tables_seen.append(model.table.detach().clone())
            optimizer.zero_grad()
            model(np.array(rows)).backward()
            context.add_gradients(model)
            optimizer.step()
        return (model.table != tables_seen[1]).any(dim=1).nonzero().ravel().tolist()

    changed, sent = on_workers(2, two_steps)
    assert (changed, max(sent)) == ([[5, 6]] * 2, 2 * 4)


@pytest.mark.parametrize("run", ["default", "neumf-aug", "sasrec-content"])
def test_mixed_precision_gives_nearly_the_gradient_of_float32_in_float32(run):
    def gradient(precision):
        model = backbone(selection := selection_of(run, dropout=0, precision=precision))
        next(next(selection.objective.epoch_losses(model, 0, preference_weight=1))).backward()
        return torch.cat([parameter.grad.to_dense().ravel() for parameter in model.parameters()])

    plain, mixed = gradient("float32"), gradient("mixed")
    assert mixed.dtype == torch.float32
    assert 1e-5 < (mixed - plain).norm() / plain.norm() < 0.2


@pytest.mark.parametrize("negatives", ["in-batch", "uniform"])
def test_both_kinds_of_negatives_teach_the_model(negatives):
    selection = selection_of("sasrec-id", negatives=negatives)
    validation = Validation(TABLES["moments"], selection.catalog)
    untrained = selection.recommender(selection.new_trainer(0))
    assert selection.fit().choice.validation_ndcg > 1.5 * validation.ndcg(untrained, False)


@pytest.mark.parametrize("count", [1, 3])
def test_an_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch, count):
    in_segments(monkeypatch, count)
    select = partial(selection_of, "sasrec-aug", epochs=2)
    expected = select().fit()
    places, save = [], Trainer._save_checkpoint

    def dying_once(self):
        places.append((len(self.scores), self.segments_done))
        if len(places) == 2:
            raise KeyboardInterrupt
        save(self)

    monkeypatch.setattr(Trainer, "_save_checkpoint", dying_once)
    with pytest.raises(KeyboardInterrupt):
        select(checkpoints=StoredPath.of(tmp_path)).fit()
    resumed = select(checkpoints=StoredPath.of(tmp_path)).fit()
    np.testing.assert_equal(resumed.model.state().arrays, expected.model.state().arrays)
    assert resumed.epochs == expected.epochs and len(expected.epochs) == 2
    assert (places[1], len(places)) == (places[2], 2 * count + 1)


def test_an_epochs_loss_is_the_mean_of_its_steps_and_is_logged(monkeypatch, caplog):
    in_segments(monkeypatch, 2)
    selection, losses = selection_of("sasrec-id", epochs=2), []
    compute = selection.objective._loss

    def recording(*args):
        losses.append((loss := compute(*args)).item())
        return loss

    monkeypatch.setattr(selection.objective, "_loss", recording)
    monkeypatch.setattr(logging.getLogger("thaw_core"), "propagate", True)
    with caplog.at_level("INFO", "thaw_core"):
        first, second = selection.fit().epochs
    assert [first.loss, second.loss] == pytest.approx(np.reshape(losses, (2, -1)).mean(axis=1))
    assert second.loss < first.loss
    assert caplog.messages[1:] == [
        f"sasrec-id, preference weight 0, epoch 2: loss {second.loss:.4f}, "
        f"validation NDCG {second.validation_ndcg:.4f}"
    ]


def test_training_outlasts_an_early_stall_then_stops_at_its_best_epoch():
    trainer = selection_of("sasrec-id", patience=2).new_trainer(0)
    snapshots, scores = [], iter([0.1, 0.1, 0.05, 0.05, 0.3, 0.2, 0.25, 0.9])

    def score():
        snapshots.append(trainer.model.positions.detach().clone())
        return next(scores)

    trainer.fit(10, score)
    assert (trainer.best_epoch, len(snapshots)) == (5, 7)
    assert torch.equal(trainer.model.positions, snapshots[4])


def test_a_fit_follows_a_choice_that_it_is_given():
    choice = Hyperparameters(epochs=1, preference_weight=0.5)
    given = selection_of("sasrec-aug", choice=choice).fit()
    same = selection_of("sasrec-aug", epochs=1, aug_weights=[0.5]).fit()
    assert (given.choice, given.trials) == (choice, [])
    np.testing.assert_equal(given.model.state().arrays, same.model.state().arrays)


def test_the_blend_moves_a_signals_weight_from_its_prior_to_what_the_signal_is_worth():
    """A toy target shares a title word with the history, until the titles are shuffled."""

    def warm_weights(rows):
        catalog = Catalog(rows)
        signals = Signals(Popular(catalog), catalog)
        blend = fit_blend(signals, Validation(TABLES["moments"], catalog), seed=0)
        return {signal: warm for signal, (warm, _) in blend.items()}

    rows = TABLES["catalog"]
    titles = rows["title"].take(np.random.default_rng(0).permutation(len(rows)))
    real = warm_weights(rows)
    shuffled = warm_weights(rows.drop_columns("title").append_column("title", titles))
    prior = PRIOR["title words"][0]
    assert real["title words"] > prior + 0.5
    assert shuffled["title words"] < prior / 2
    assert abs(real["backbone"]) < PRIOR["backbone"][0] / 2  # toy targets are not popular


def test_with_no_validation_query_the_defaults_are_used_and_marked():
    tables = TABLES | {"moments": TABLES["moments"].slice(0, 0)}
    choice = selection_of("default", tables=tables, epochs=20).fit().choice
    assert (choice.epochs, choice.blend) == (UNVALIDATED_EPOCHS, PRIOR)
    assert choice.validation_ndcg is None


def test_an_event_that_is_no_target_is_read_but_never_predicted():
    rows = TABLES["sequences"].drop_columns("are_targets")
    marks = [[False] * 7 + [user % 2 == 0] for user in range(len(rows))]
    tables = TABLES | {"sequences": rows.append_column("are_targets", pa.array(marks))}
    (events,) = selection_of("sasrec-id", tables=tables).objective.segments.read([0])
    assert len(events.keys) == len(rows) / 2
    assert events.weights[0].tolist() == [0] * 6 + [1]


def test_a_large_catalog_is_validated_on_a_sample_and_the_true_items(monkeypatch):
    catalog = toy_data("popular").catalog
    validation, model, asked = Validation(TABLES["moments"][:3], catalog), Popular(catalog), []
    whole = validation.ndcg(model, False)
    monkeypatch.setattr(validating, "MAX_CANDIDATES", 20)
    model.item_block = lambda items: asked.extend(items) or model.item_vectors()[items]
    assert validation.ndcg(model, False) > whole
    assert asked == sorted({*range(20), *validation.targets.values})


@pytest.mark.parametrize("fits_blend", [False, True])
def test_a_fit_for_serving_keeps_the_prior_blend(fits_blend):
    config = replace(toy_config("default", epochs=1), fits_blend=fits_blend)
    assert (ModelSelection(toy_data("default"), config).fit().choice.blend != PRIOR) == fits_blend
