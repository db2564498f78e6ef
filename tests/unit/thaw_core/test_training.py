import copy
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from making import outputs_of, stored
from safetensors.torch import load_file
from toy import USERS, training_task

from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.models.blend import PRIOR
from thaw_core.models.lookup import Lookup
from thaw_core.models.metadata import Hyperparameters
from thaw_core.models.trained import new_backbone
from thaw_core.store.metadata import read_metadata
from thaw_core.training import segments
from thaw_core.training.adam import LazyAdam
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.losses import preference_loss, sampled_softmax
from thaw_core.training.selection import UNVALIDATED_EPOCHS, ModelSelection
from thaw_core.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("one_thread")


def trained(task):
    ModelSelection(task, DistributedContext()).train()
    card = read_metadata(outputs_of(task)["model"])
    return card, load_file(Path(task.outputs["model"], card.files, "weights.safetensors"))


def backbone(recipe):
    torch.manual_seed(0)
    return new_backbone(recipe.run, recipe.catalog, recipe.vocabulary, 8, recipe.settings)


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


def as_a_team(size, work):
    """Threads that all-reduce in memory. Gives what each worker gave."""
    barrier, posted, sizes = threading.Barrier(size, timeout=20), [None] * size, []

    def all_reduce(rank, tensor):
        posted[rank] = tensor.clone()
        sizes.append(tensor.numel())
        barrier.wait()
        tensor.copy_(sum(posted))
        barrier.wait()

    teams = [
        DistributedContext(rank, size, "cpu", partial(all_reduce, rank)) for rank in range(size)
    ]
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, teams)), sizes


@pytest.mark.parametrize("negatives", ["in-batch", "uniform"])
@pytest.mark.parametrize("run", ["sasrec-aug", "neumf-shuffled", "sasrec-content"])
def test_the_gradients_of_three_workers_add_up_to_those_of_one(
    split, tmp_path, monkeypatch, run, negatives
):
    in_segments(monkeypatch, 3)
    task = training_task(tmp_path, split, run, dropout=0, negatives=negatives)
    start = backbone(ModelSelection(task, DistributedContext()))

    def gradients(team):
        model, found = copy.deepcopy(start), []
        for losses in ModelSelection(task, team).objective.epoch(model, 0, preference_weight=1):
            model.zero_grad()
            next(losses).backward()
            team.add_gradients(model)
            found += [parameter.grad.to_dense().ravel() for parameter in model.parameters()]
        return torch.cat(found)

    whole = gradients(DistributedContext())
    for shared in as_a_team(3, gradients)[0]:
        torch.testing.assert_close(shared, whole, atol=1e-5, rtol=1e-4)


def test_an_epoch_streams_each_sequence_once_and_a_worker_holds_a_share_of_one_segment(
    split, tmp_path, monkeypatch
):
    in_segments(monkeypatch, 4)

    def keys(team):
        stream = ModelSelection(
            training_task(tmp_path, split, "sasrec-id"), team
        ).objective.segments
        return [events.keys for events in stream.read(stream.order(0))]

    held = [piece for pieces in as_a_team(2, keys)[0] for piece in pieces]
    assert (len(held), max(map(len, held)) < USERS / 4) == (8, True)
    assert sorted(np.concatenate(held)) == sorted(tables.read(split["sequences"])["key"].to_numpy())


def test_workers_share_sampled_preferences_evenly(split, tmp_path):
    """A sample has only the lowest keys."""
    rows = tables.read(split["preferences"])
    rows = rows.set_column(0, "key", pa.array(np.abs(rows["key"].to_numpy()) // 100))
    task = training_task(tmp_path, split | {"preferences": stored(tmp_path / "p", rows)}, "default")
    counts, _ = as_a_team(2, lambda team: len(ModelSelection(task, team).objective.pairs.keys))
    assert sum(counts) == len(rows)
    assert min(counts) > len(rows) / 3


class Embedded(torch.nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.table = torch.nn.Parameter(torch.arange(rows * 4.0).reshape(rows, 4).sin())
        self.scale, self.lookup = torch.nn.Parameter(torch.ones(4)), Lookup("table")

    def forward(self, rows):
        return (self.lookup(self.table, rows) * self.scale - 0.3).square().sum()


def test_deferred_updates_end_where_plain_adam_does():
    deferred, plain = Embedded(60), Embedded(60)
    ours, theirs = LazyAdam(deferred, 0.01), torch.optim.Adam(plain.parameters(), 0.01)
    for rows in torch.from_numpy(np.random.default_rng(0).zipf(1.3, (150, 3)) % 50):
        for model, optimizer in ((deferred, ours), (plain, theirs)):
            optimizer.zero_grad()
            model(rows).backward()
            if model is plain:
                plain.table.grad = plain.table.grad.to_dense()
            optimizer.step()
    assert (deferred.table - plain.table).abs().max() > 0.01
    ours.settle()
    torch.testing.assert_close(deferred.state_dict(), plain.state_dict(), atol=2e-5, rtol=0)


def test_a_step_writes_and_sends_only_the_rows_that_it_touched():
    def two_steps(team):
        model = Embedded(10_000)
        optimizer, tables_seen = LazyAdam(model, 0.1), []
        for rows in ([team.rank], [5, 5 + team.rank]):
            tables_seen.append(model.table.detach().clone())
            optimizer.zero_grad()
            model(torch.tensor(rows)).backward()
            team.add_gradients(model)
            optimizer.step()
        return (model.table != tables_seen[1]).any(dim=1).nonzero().ravel().tolist()

    changed, sent = as_a_team(2, two_steps)
    assert (changed, max(sent)) == ([[5, 6]] * 2, 2 * 4)


@pytest.mark.parametrize("run", ["default", "neumf-aug", "sasrec-content"])
def test_mixed_precision_gives_nearly_the_gradient_of_float32_in_float32(split, tmp_path, run):
    def gradient(precision):
        task = training_task(tmp_path, split, run, dropout=0, precision=precision)
        model = backbone(recipe := ModelSelection(task, DistributedContext()))
        next(next(recipe.objective.epoch(model, 0, preference_weight=1))).backward()
        return torch.cat([parameter.grad.to_dense().ravel() for parameter in model.parameters()])

    plain, mixed = gradient("float32"), gradient("mixed")
    assert mixed.dtype == torch.float32
    assert 1e-5 < (mixed - plain).norm() / plain.norm() < 0.2


def test_in_batch_negatives_with_the_logq_correction_learn_too(split, tmp_path):
    uniform, _ = trained(training_task(tmp_path / "a", split, "sasrec-id", negatives="uniform"))
    in_batch, _ = trained(training_task(tmp_path / "b", split, "sasrec-id", negatives="in-batch"))
    assert in_batch.choice.validation_ndcg != uniform.choice.validation_ndcg
    assert in_batch.choice.validation_ndcg > 0.8 * uniform.choice.validation_ndcg


@pytest.mark.parametrize("count", [1, 3])
def test_an_interrupted_training_resumes_to_the_same_weights(split, tmp_path, monkeypatch, count):
    in_segments(monkeypatch, count)
    _, expected = trained(training_task(tmp_path / "a", split, "sasrec-aug"))
    task, places, real = training_task(tmp_path / "b", split, "sasrec-aug"), [], Trainer._save

    def dying_once(self):
        places.append((len(self.scores), self.segments))
        if len(places) == 2:
            raise KeyboardInterrupt
        real(self)

    monkeypatch.setattr(Trainer, "_save", dying_once)
    with pytest.raises(KeyboardInterrupt):
        trained(task)
    assert not tables.is_done(task)
    torch.testing.assert_close(trained(task)[1], expected, atol=0, rtol=0)
    assert (places[1], len(places)) == (places[2], 3 * count + 1)


def test_training_outlasts_an_early_stall_then_stops_at_its_best_epoch(split, tmp_path):
    recipe = ModelSelection(
        training_task(tmp_path, split, "sasrec-id", patience=2), DistributedContext()
    )
    model, snapshots, scores = (
        backbone(recipe),
        [],
        iter([0.1, 0.1, 0.05, 0.05, 0.3, 0.2, 0.25, 0.9]),
    )
    fitting = Trainer(
        model, recipe.objective, 0, DistributedContext(), StoredPath.of(tmp_path / "checkpoint")
    )

    def score():
        snapshots.append(model.positions.detach().clone())
        return next(scores)

    fitting.run(10, score, report=lambda _: None)
    assert (fitting.best_epoch, len(snapshots)) == (5, 7)
    assert torch.equal(model.positions, snapshots[4])


def test_a_refit_follows_what_validation_chose(split, tmp_path):
    validated = training_task(tmp_path / "a", split, "default")
    card, weights = trained(validated)
    assert [trial.preference_weight for trial in card.trials] == [0, 0.1]
    assert card.choice == max(card.trials, key=lambda trial: trial.validation_ndcg)
    refit = training_task(
        tmp_path / "b", split | {"chosen": outputs_of(validated)["model"]}, "default"
    )
    refitted, same_data = trained(refit)
    assert refitted.choice == card.choice
    torch.testing.assert_close(same_data, weights, atol=0, rtol=0)


def test_a_fit_follows_a_choice_that_it_is_given(split, tmp_path):
    task, choice = (
        training_task(tmp_path, split, "sasrec-id"),
        Hyperparameters(epochs=1, preference_weight=0),
    )
    card, _ = trained(task.model_copy(update={"params": task.params | {"choice": dict(choice)}}))
    assert (card.choice, card.trials) == (choice, [])


def test_the_blend_learns_which_signals_matter(split, tmp_path):
    """Toy targets share a title word with the history, and are no more popular than others."""
    card, _ = trained(training_task(tmp_path, split, "default-no-llm", epochs=1))
    warm = {signal: weights[0] for signal, weights in card.choice.blend.items()}
    assert warm["title words"] > 2
    assert warm["recent popularity"] + warm["popularity"] < PRIOR["recent popularity"][0] / 2


def test_with_no_validation_query_the_defaults_are_used_and_marked(split, tmp_path):
    moments = stored(tmp_path / "none", tables.read(split["moments"]).slice(0, 0))
    card, _ = trained(training_task(tmp_path, split | {"moments": moments}, "default", epochs=20))
    assert (card.choice.epochs, card.choice.blend) == (UNVALIDATED_EPOCHS, PRIOR)
    assert card.choice.validation_ndcg is None


def test_an_event_that_is_no_target_is_read_but_never_predicted(split, tmp_path):
    rows = tables.read(split["sequences"]).drop_columns("are_targets")
    marks = [[False] * 7 + [user % 2 == 0] for user in range(len(rows))]
    sequences = stored(tmp_path / "typed", rows.append_column("are_targets", pa.array(marks)))
    task = training_task(tmp_path, split | {"sequences": sequences}, "sasrec-id")
    (events,) = ModelSelection(task, DistributedContext()).objective.segments.read([0])
    assert len(events.keys) == len(rows) / 2
    assert events.weights[0].tolist() == [0] * 6 + [1]
