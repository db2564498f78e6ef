"""The training loop, which resumes from its last whole epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from thaw_core.hashing import seed_of
from thaw_core.models.backbone import BaseBackbone
from thaw_core.training import checkpoints
from thaw_core.training.objective import Objective
from thaw_core.training.team import Team

EARLIEST_STOP = 6
"""A model of ids first learns popularity, and its score stalls there for a few epochs."""


@dataclass
class Fitting:
    """One model's training, at one preference weight."""

    model: BaseBackbone
    objective: Objective
    preference_weight: float
    team: Team
    checkpoint: Path

    def __post_init__(self) -> None:
        rate = self.objective.settings.learning_rate
        self.optimizer = torch.optim.Adam(self.model.parameters(), rate, fused=True)
        self.scores: list[float] = []
        self.best = self._weights()
        if self.checkpoint.exists():
            self.scores, self.best = checkpoints.resume(self.checkpoint, self.model, self.optimizer)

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
            self.scores.append(self.team.total(score()) / self.team.size)
            if self.best_epoch == len(self.scores):
                self.best = self._weights()
            if self.team.rank == 0:
                checkpoints.save(
                    self.checkpoint, self.model, self.optimizer, self.scores, self.best
                )
        self.model.load_state_dict(self.best)

    def _epoch(self, epoch: int) -> None:
        torch.manual_seed(seed_of(self.objective.seed, epoch, self.team.rank))
        self.model.train()
        for loss in self.objective.losses(self.model, epoch, self.preference_weight):
            self.optimizer.zero_grad()
            loss.backward()
            self.team.add_gradients(self.model)
            self.optimizer.step()

    def _weights(self) -> dict[str, Tensor]:
        weights = self.model.state_dict()
        return {name: value.to("cpu", copy=True).contiguous() for name, value in weights.items()}
