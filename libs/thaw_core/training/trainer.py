"""The training loop, with early stopping and checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from thaw_core.data.hashing import seed_of
from thaw_core.io.storage import StoredPath
from thaw_core.models.backbone import BaseBackbone
from thaw_core.training import checkpoints
from thaw_core.training.adam import LazyAdam
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.objective import Objective

EARLIEST_STOP = 6
"""No early stop before this epoch: an id model first learns popularity, and stalls there."""
WEIGHTS_PER_SEGMENT = 2**25
"""Checkpoints are one more segment apart for every so many weights.

Otherwise saving a large model would take as long as training it.
"""


@dataclass
class Trainer:
    """Trains one backbone at one preference weight. It resumes from `checkpoint` if that exists."""

    model: BaseBackbone
    objective: Objective
    preference_weight: float
    context: DistributedContext
    checkpoint: StoredPath | None = None

    def __post_init__(self) -> None:
        self.optimizer = LazyAdam(self.model, self.objective.settings.learning_rate)
        self.scores: list[float] = []
        """The validation score of each finished epoch."""
        self.losses: list[float] = []
        """The mean loss of the steps of each finished epoch."""
        self.best = self._copy_weights()
        self.segments_done = 0
        """How many segments of the current epoch are finished."""
        self.loss_sum = 0.0
        """The sum of their steps' losses, over all workers."""
        if self.checkpoint and self.checkpoint.exists():
            place, self.best = checkpoints.resume(self.checkpoint, self.model, self.optimizer)
            self.scores, self.losses, self.segments_done, self.loss_sum = place

    @property
    def best_epoch(self) -> int:
        """The best epoch, counted from 1. Ties go to the latest, so a refit keeps its last."""
        return max(range(len(self.scores)), key=lambda n: (self.scores[n], n), default=-1) + 1

    def fit(
        self,
        epochs: int,
        score: Callable[[], float] = lambda: 0,
        on_epoch_start: Callable[[int], None] = lambda _: None,
        on_epoch_end: Callable[[], None] = lambda: None,
    ) -> None:
        """Train, and leave the model with the weights of its best epoch.

        Args:
            epochs: The most epochs in all, counting those already finished.
            score: Called after each epoch. Training stops early when it no longer rises.
            on_epoch_start: Called with each epoch's number, counted from 0.
            on_epoch_end: Called when an epoch's loss and score are recorded and saved.
        """
        patience = self.objective.settings.patience
        while self.objective.steps and len(self.scores) < epochs:
            if len(self.scores) >= max(self.best_epoch + patience, EARLIEST_STOP):
                break
            on_epoch_start(len(self.scores))
            loss = self._train_epoch(len(self.scores))
            # Averaged, so that all workers take the same decision even if their hardware differs.
            self.scores.append(self.context.total(score()) / self.context.world_size)
            self.losses.append(loss)
            if self.best_epoch == len(self.scores):
                self.best = self._copy_weights()
            self._save_checkpoint()
            on_epoch_end()
        self.model.load_state_dict(self.best)

    def step(self, loss: Tensor) -> None:
        """Update the weights by one batch's loss. A single worker never waits for its GPU here."""
        self.optimizer.zero_grad()
        loss.backward()
        self.context.add_gradients(self.model)
        self.optimizer.step()

    def _train_epoch(self, epoch: int) -> float:
        """Train on the epoch's remaining segments, and return the mean loss of all its steps."""
        objective, weight = self.objective, self.preference_weight
        save_every = sum(map(torch.numel, self.model.parameters())) // WEIGHTS_PER_SEGMENT + 1
        self.model.train()
        for losses in objective.epoch_losses(self.model, epoch, weight, skipped=self.segments_done):
            segment_number = epoch * objective.segments.count + self.segments_done
            torch.manual_seed(seed_of(objective.seed, segment_number, self.context.rank))
            # Summed on the device, so that a step does not wait for a GPU.
            segment_loss = torch.zeros((), dtype=torch.float64, device=self.context.device)
            for loss in losses:
                self.step(loss)
                segment_loss += loss.detach()
            self.loss_sum += self.context.total(segment_loss.item())
            self.segments_done += 1
            if (
                self.segments_done % save_every == 0
                and self.segments_done < objective.segments.count
            ):
                self.optimizer.flush()
                self._save_checkpoint()
        self.optimizer.flush()
        mean_loss = self.loss_sum / objective.steps
        self.segments_done, self.loss_sum = 0, 0.0
        return mean_loss

    def _save_checkpoint(self) -> None:
        if self.checkpoint and self.context.rank == 0:
            place = self.scores, self.losses, self.segments_done, self.loss_sum
            checkpoints.save(self.checkpoint, self.model, self.optimizer, place, self.best)

    def _copy_weights(self) -> dict[str, Tensor]:
        weights = self.model.state_dict()
        return {name: value.to("cpu", copy=True).contiguous() for name, value in weights.items()}
