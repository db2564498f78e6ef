"""The training objective: it cuts an epoch into steps, and computes each step's loss."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from thaw_core.data.catalog import Catalog
from thaw_core.data.hashing import rehash
from thaw_core.hardware.devices import has_bfloat16
from thaw_core.models.backbone import BaseBackbone
from thaw_core.settings import Train
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.examples import PreferencePairs, TrainingEvents, assign_batches
from thaw_core.training.losses import preference_loss, sampled_softmax
from thaw_core.training.segments import Segments

MIN_STEPS = 16
"""The fewest steps in an epoch. With fewer, an epoch on a small log would teach nothing."""


class Objective:
    """Sampled softmax on events, plus the weighted preference loss on pairs.

    Each worker computes the loss of its share of a batch, normalised by totals over all workers.
    So the sum of the workers' gradients equals the gradient of the whole batch.
    """

    def __init__(
        self,
        segments: Segments,
        pairs: PreferencePairs,
        catalog: Catalog,
        settings: Train,
        seed: int,
        context: DistributedContext,
    ) -> None:
        self.segments, self.pairs, self.settings, self.seed = segments, pairs, settings, seed
        sizes = [
            (len(events.targets.values), events.weights.values.sum(dtype=float))
            for events in segments.read(range(segments.count))
        ]
        counts, weights = context.totals(np.array(sizes)).T
        least = np.minimum(counts, -(-MIN_STEPS // segments.count))
        self.segment_steps = np.maximum(-(-counts // settings.batch_events), least).astype(int)
        self.steps, self.event_weight = int(self.segment_steps.sum()), float(weights.sum())
        self.pair_count = context.total(len(pairs.keys))
        # Cold items are never negatives: that would teach the model that new things do not sell.
        self.warm = np.flatnonzero(~catalog.is_cold)
        self.in_batch_probability = -np.expm1(
            -catalog.column("training_events") / max(1, self.steps)
        )
        self.context = context
        # A GPU such as the T4 only emulates bfloat16, which is slower than float32.
        self.is_mixed = settings.precision == "mixed" and (
            context.device == "cpu" or has_bfloat16(context.device)
        )

    def epoch_losses(
        self, model: BaseBackbone, epoch: int, preference_weight: float, skipped: int = 0
    ) -> Iterator[Iterator[Tensor]]:
        """Yield an iterator of step losses for each segment, but for the first `skipped`."""
        pair_rows = assign_batches(self.pairs.keys, self.steps, self.seed, epoch)
        first_steps = np.cumsum(self.segment_steps) - self.segment_steps

        def losses(segment: int, segment_events: TrainingEvents) -> Iterator[Tensor]:
            event_rows = assign_batches(
                segment_events.keys, max(1, self.segment_steps[segment]), self.seed, epoch
            )
            for n in range(self.segment_steps[segment]):
                step, events = int(first_steps[segment] + n), segment_events.take(event_rows[n])
                pairs = self.pairs.take(pair_rows[step]) if preference_weight else None
                negatives = self._negatives(events, epoch, step)
                yield self._loss(model, events, negatives, pairs, preference_weight)

        order = self.segments.order(self.seed, epoch)[skipped:]
        return map(losses, order, self.segments.read(order))

    def _loss(
        self,
        model: BaseBackbone,
        events: TrainingEvents,
        negatives: NDArray,
        pairs: PreferencePairs | None,
        preference_weight: float,
    ) -> Tensor:
        loss = torch.zeros((), device=self.context.device, requires_grad=True)
        with torch.autocast(loss.device.type, torch.bfloat16, enabled=self.is_mixed):
            if len(events.keys):
                summed = self._event_loss(model, events, negatives)
                loss = loss + summed * (self.steps / self.event_weight)
            if pairs and len(pairs.keys):
                summed = _pair_loss(model, pairs)
                loss = loss + summed * (preference_weight * self.steps / self.pair_count)
        return loss

    def _negatives(self, events: TrainingEvents, epoch: int, step: int) -> NDArray:
        """The step's negative items, which are the same on all workers."""
        if self.settings.negatives == "in-batch":
            return self.context.union(events.targets.values)
        draws = rehash(np.arange(self.settings.negative_count), self.seed, epoch, step)
        return self.warm[draws % len(self.warm)]

    def _event_loss(
        self, model: BaseBackbone, events: TrainingEvents, negatives: NDArray
    ) -> Tensor:
        targets, is_in_batch = events.targets.values, self.settings.negatives == "in-batch"
        groups = events.inputs.values, negatives, targets[: 0 if is_in_batch else None]
        inputs, negative_vectors, target_vectors = _item_vectors(model, *groups)
        states, state_rows = model.states(events.users, inputs, events.inputs.lengths)
        scores = model.scores(states, model.targets(negative_vectors)).float()
        scores = scores if len(states) == len(state_rows) else scores.index_select(0, state_rows)
        if is_in_batch:  # logQ: popular items are in more batches
            scores = scores - model.tensor(np.log(self.in_batch_probability[negatives])).float()
            columns = model.tensor(np.searchsorted(negatives, targets))
            losses = F.cross_entropy(scores, columns, reduction="none")
        else:
            positive = model.paired_scores(
                F.embedding(state_rows, states), model.targets(target_vectors)
            )
            is_target = model.tensor(targets)[:, None] == model.tensor(negatives)
            losses = sampled_softmax(positive.float(), scores, is_target)
        return (losses * model.tensor(events.weights.values)).sum()


def _pair_loss(model: BaseBackbone, pairs: PreferencePairs) -> Tensor:
    history, a, b = _item_vectors(model, pairs.histories.values, pairs.a, pairs.b)
    queries = model.queries(pairs.users, history, pairs.histories.lengths)
    score_a, score_b = (model.paired_scores(queries, model.targets(item)) for item in (a, b))
    return preference_loss(score_a, score_b, model.tensor(pairs.labels)).sum()


def _item_vectors(model: BaseBackbone, *groups: NDArray) -> tuple[Tensor, ...]:
    """The vectors of several groups of items, encoding each distinct item once."""
    distinct, which = np.unique(np.concatenate(groups), return_inverse=True)
    vectors = F.embedding(model.tensor(which), model.items(distinct))
    return torch.split(vectors, [len(group) for group in groups])
