"""SASRec (Kang and McAuley, 2018): causal self-attention over the history."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from thaw_core.models.backbone import BaseBackbone
from thaw_core.models.items import ItemEncoder
from thaw_core.models.recommender import DECAY
from thaw_core.ragged import Ragged
from thaw_core.settings import Train

TEMPERATURE = 0.1
_LENGTH_CLASSES = (4, 10, 24, 64, 160, 400)


class Backbone(BaseBackbone):
    def __init__(self, items: ItemEncoder, users: int, max_history: int, settings: Train) -> None:
        super().__init__(items, users, max_history, settings)
        width, dropout = settings.width, settings.dropout or 0
        self.positions = nn.Parameter(torch.zeros(max_history, width))
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, 2, 2 * width, dropout, batch_first=True, norm_first=True
            )
            for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)

    def states(
        self, users: Tensor, history: Tensor, lengths: NDArray[np.int64]
    ) -> tuple[Tensor, Tensor]:
        # Most histories are short, so each is padded only to the longest of its class.
        events = Ragged.of(np.arange(len(history)), lengths)
        classes = np.searchsorted(_LENGTH_CLASSES, lengths)
        states, order = [], []
        for length_class in np.unique(classes):
            group = events.take(np.flatnonzero(classes == length_class))
            padded = np.zeros((len(group), group.lengths.max()), np.int64)
            padded[group.owners, group.positions] = group.values
            attended = self._attend(F.embedding(self.tensor(padded), history))
            real = group.owners * padded.shape[1] + group.positions
            states.append(F.embedding(self.tensor(real), attended.flatten(0, 1)))
            order.append(group.values)
        return torch.cat(states), self.tensor(np.argsort(np.concatenate(order)))

    def _attend(self, history: Tensor) -> Tensor:
        """[B, L, width] to the same. Padding is at the end, where nothing real attends to it."""
        _, length, width = history.shape
        steps = torch.arange(length, device=history.device)
        back = steps[:, None] - steps
        states = self.dropout(history * width**0.5 + self.positions[:length])
        for block in self.blocks:
            states = block(states, src_mask=back < 0, is_causal=True)
        states = self.norm(states)
        if not self.items.is_semantic:
            return states
        # Starting from the history's recent mean, attention has only the difference to learn.
        recent = (DECAY ** back.clamp(min=0).to(history.dtype)).tril() @ history
        summed = F.normalize(states, dim=-1) + F.normalize(recent, dim=-1)
        return F.normalize(summed, dim=-1) / TEMPERATURE
