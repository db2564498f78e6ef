"""The training loop, which resumes from its last checkpoint."""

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
"""A model of ids first learns popularity, and its score stalls there for a few epochs."""
WEIGHTS_PER_SEGMENT = 2**25
"""A checkpoint waits for one more segment for each so many weights, or it would take as long."""


@dataclass
class Trainer:
    """One model's training, at one preference weight."""

    model: BaseBackbone
    objective: Objective
    preference_weight: float
    team: DistributedContext
    checkpoint: StoredPath

    def __post_init__(self) -> None:
        self.optimizer = LazyAdam(self.model, self.objective.settings.learning_rate)
        self.scores: list[float] = []
        self.best, self.segments = self._weights(), 0
        if self.checkpoint.exists():
            place, self.best = checkpoints.resume(self.checkpoint, self.model, self.optimizer)
            self.scores, self.segments = place

    @property
    def best_epoch(self) -> int:
        """Of equally good epochs the last, so that without a score it is simply the last."""
        return max(range(len(self.scores)), key=lambda n: (self.scores[n], n), default=-1) + 1

    def run(self, epochs: int, score: Callable[[], float], report: Callable[[int], None]) -> None:
        """Train until `epochs` or until `score` stops rising. The model ends at its best epoch."""
        patience = self.objective.settings.patience
        while self.objective.steps and len(self.scores) < epochs:
            if len(self.scores) >= max(self.best_epoch + patience, EARLIEST_STOP):
                break
            report(len(self.scores))
            self._epoch(len(self.scores))
            # Averaged, so that all workers take the same decision even if their hardware differs.
            self.scores.append(self.team.total(score()) / self.team.world_size)
            if self.best_epoch == len(self.scores):
                self.best = self._weights()
            self._save()
        self.model.load_state_dict(self.best)

    def _epoch(self, epoch: int) -> None:
        """`segments` counts those of this epoch that are done."""
        objective, weight = self.objective, self.preference_weight
        every = sum(map(torch.numel, self.model.parameters())) // WEIGHTS_PER_SEGMENT + 1
        self.model.train()
        for losses in objective.epoch(self.model, epoch, weight, skipped=self.segments):
            turn = epoch * objective.segments.count + self.segments
            torch.manual_seed(seed_of(objective.seed, turn, self.team.rank))
            for loss in losses:
                self.optimizer.zero_grad()
                loss.backward()
                self.team.add_gradients(self.model)
                self.optimizer.step()
            self.segments += 1
            if self.segments % every == 0 and self.segments < objective.segments.count:
                self.optimizer.settle()
                self._save()
        self.optimizer.settle()
        self.segments = 0

    def _save(self) -> None:
        if self.team.rank == 0:
            place = self.scores, self.segments
            checkpoints.save(self.checkpoint, self.model, self.optimizer, place, self.best)

    def _weights(self) -> dict[str, Tensor]:
        weights = self.model.state_dict()
        return {name: value.to("cpu", copy=True).contiguous() for name, value in weights.items()}
