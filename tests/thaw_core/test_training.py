import math
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from making import outputs_of, stored
from safetensors.torch import load_file
from toy import training_task

from thaw_core import tables
from thaw_core.cards import Card, Choice
from thaw_core.models.blend import PRIOR
from thaw_core.models.trained import new_backbone
from thaw_core.training.fitting import Fitting
from thaw_core.training.losses import preference_loss, sampled_softmax
from thaw_core.training.recipe import UNVALIDATED_EPOCHS, Recipe
from thaw_core.training.team import Team

pytestmark = pytest.mark.usefixtures("one_thread")


def trained(task):
    Recipe(task, Team()).train()
    card = Card.read(outputs_of(task)["model"])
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


@pytest.mark.parametrize("run", ["sasrec-aug", "neumf-shuffled"])
def test_the_gradients_of_three_workers_add_up_to_those_of_one(split, tmp_path, run):
    task = training_task(tmp_path, split, run, dropout=0, negatives="uniform")
    whole = Recipe(task, Team())

    def gradient(recipe):
        model, objective = backbone(whole), recipe.objective
        for total in ("steps", "event_weight", "pair_count"):  # what the workers would all-reduce
            setattr(objective, total, getattr(whole.objective, total))
        next(objective.losses(model, epoch=0, preference_weight=1)).backward()
        recipe.team.add_gradients(model)
        return torch.cat([parameter.grad.ravel() for parameter in model.parameters()])

    shares = [gradient(Recipe(task, Team(rank, 3))) for rank in range(3)]
    assert all(share.any() for share in shares)
    torch.testing.assert_close(sum(shares), gradient(whole), atol=1e-5, rtol=1e-4)


def test_in_batch_negatives_with_the_logq_correction_learn_too(split, tmp_path):
    uniform, _ = trained(training_task(tmp_path / "a", split, "sasrec-id", negatives="uniform"))
    in_batch, _ = trained(training_task(tmp_path / "b", split, "sasrec-id", negatives="in-batch"))
    assert in_batch.choice.validation_ndcg != uniform.choice.validation_ndcg
    assert in_batch.choice.validation_ndcg > 0.8 * uniform.choice.validation_ndcg


def test_an_interrupted_training_resumes_to_the_same_weights(split, tmp_path, monkeypatch):
    _, expected = trained(training_task(tmp_path / "a", split, "sasrec-aug"))
    task, epochs, real = training_task(tmp_path / "b", split, "sasrec-aug"), [], Fitting._epoch

    def dying_once(self, epoch):
        epochs.append(epoch)
        real(self, epoch)
        if epochs == [0, 1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Fitting, "_epoch", dying_once)
    with pytest.raises(KeyboardInterrupt):
        trained(task)
    assert not tables.is_done(task)
    torch.testing.assert_close(trained(task)[1], expected, atol=0, rtol=0)
    assert epochs == [0, 1, 1, 2]


def test_training_outlasts_an_early_stall_then_stops_at_its_best_epoch(split, tmp_path):
    recipe = Recipe(training_task(tmp_path, split, "sasrec-id", patience=2), Team())
    model, snapshots, scores = (
        backbone(recipe),
        [],
        iter([0.1, 0.1, 0.05, 0.05, 0.3, 0.2, 0.25, 0.9]),
    )
    fitting = Fitting(model, recipe.objective, 0, Team(), tmp_path / "checkpoint")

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
        Choice(epochs=1, preference_weight=0),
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
    events = Recipe(task, Team()).objective.events
    assert len(events.keys) == len(rows) / 2
    assert events.weights[0].tolist() == [0] * 6 + [1]
