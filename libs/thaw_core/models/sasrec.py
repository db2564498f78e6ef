"""SASRec (Kang and McAuley, 2018): causal self-attention over the history."""

from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from thaw_core.data.ragged import Ragged
from thaw_core.hardware.kernels import dropout
from thaw_core.models.backbone import BaseBackbone
from thaw_core.models.items import ItemEncoder
from thaw_core.models.recommender import DECAY
from thaw_core.settings import Train

HEADS, TEMPERATURE = 2, 0.1
_LENGTH_CLASSES = (4, 10, 24, 64, 160, 400)


class SASRec(BaseBackbone):
    def __init__(self, items: ItemEncoder, users: int, max_history: int, settings: Train) -> None:
        super().__init__(items, users, max_history, settings)
        width, self.dropout = settings.width, settings.dropout or 0
        self.positions = nn.Parameter(torch.zeros(max_history, width))
        # They hold the weights. Their own forward would spend most of its time on padding.
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, HEADS, 2 * width, batch_first=True, norm_first=True)
            for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)

    def states(
        self, users: Tensor, history: Tensor, lengths: NDArray[np.int64]
    ) -> tuple[Tensor, Tensor]:
        events = Ragged.of(np.arange(len(history)), lengths)
        each_history, drop = _Padding(events, self.tensor).apply, self._drop
        places = F.embedding(self.tensor(events.positions), self.positions)
        states = drop(history * history.shape[1] ** 0.5 + places)
        for block in self.blocks.children():
            states = self._block(block, states, each_history)
        states = self.norm(states)
        if self.items.is_semantic:
            # Starting from the history's recent mean, attention has only the difference to learn.
            summed = F.normalize(states) + F.normalize(each_history(_recent, history))
            states = F.normalize(summed) / TEMPERATURE
        return states, self.tensor(events.values)

    def _block(self, block: Any, states: Tensor, each_history: Callable[..., Tensor]) -> Tensor:
        attention, drop = block.self_attn, self._drop
        asked = F.linear(block.norm1(states), attention.in_proj_weight, attention.in_proj_bias)
        states = states + drop(attention.out_proj(each_history(self._attend, asked)))
        return states + drop(block.linear2(drop(block.linear1(block.norm2(states)).relu())))

    def _attend(self, projected: Tensor) -> Tensor:
        """[B, L, 3 x width] queries, keys and values to [B, L, width]."""
        query, key, value = projected.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        rate = self.dropout * self.training
        attended = F.scaled_dot_product_attention(query, key, value, None, rate, is_causal=True)
        return attended.transpose(1, 2).flatten(2)

    def _drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.dropout) if self.training else values


def _recent(history: Tensor) -> Tensor:
    steps = torch.arange(history.shape[1], device=history.device)
    return (DECAY ** (steps[:, None] - steps).clamp(min=0).to(history.dtype)).tril() @ history


class _Padding:
    """Most histories are short, so each is padded only to the longest of its class."""

    def __init__(self, events: Ragged, tensor: Callable[[NDArray], Tensor]) -> None:
        classes = np.searchsorted(_LENGTH_CLASSES, events.lengths)
        rows, self.shapes = [], []
        real, start = np.empty(len(events.values), np.int64), 0
        for length_class in np.unique(classes):
            group = events.take(np.flatnonzero(classes == length_class))
            padded = np.zeros((len(group), group.lengths.max()), np.int64)
            padded[group.owners, group.positions] = group.values
            real[group.values] = start + group.owners * padded.shape[1] + group.positions
            rows.append(padded.ravel())
            self.shapes.append(padded.shape)
            start += padded.size
        self.rows, self.real = tensor(np.concatenate(rows)), tensor(real)

    def apply(self, causal: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        """A function of [B, L, d] histories, for [T, d] events. Padding comes last."""
        padded = F.embedding(self.rows, values).split([b * length for b, length in self.shapes])
        results = map(causal, map(torch.unflatten, padded, repeat(0), self.shapes))
        return F.embedding(self.real, torch.cat([result.flatten(0, 1) for result in results]))
