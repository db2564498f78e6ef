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
_BUCKET_LIMITS = (4, 10, 24, 64, 160, 400)


class SASRec(BaseBackbone):
    """A pre-norm transformer over the history's item vectors. A score is a dot product."""

    name = "sasrec"

    def __init__(self, items: ItemEncoder, users: int, max_history: int, settings: Train) -> None:
        super().__init__(items, users, max_history, settings)
        width, self.dropout = settings.width, settings.dropout or 0
        self.positions = nn.Parameter(torch.zeros(max_history, width))
        # Used for their weights only: their `forward` would spend most of its time on padding.
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, HEADS, 2 * width, batch_first=True, norm_first=True)
            for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)

    def states(
        self, users: NDArray[np.int64], history: Tensor, lengths: NDArray[np.int64]
    ) -> tuple[Tensor, Tensor]:
        events = Ragged.of(np.arange(len(history)), lengths)
        per_history = _LengthBuckets(events, self.tensor).apply
        states = self._encode(history, self.tensor(events.positions), per_history)
        return states, self.tensor(events.values)

    def query(self, history: Tensor) -> Tensor:
        positions = torch.arange(history.shape[0], device=history.device)
        return self._encode(history, positions, lambda causal, rows: causal(rows[None])[0])[-1]

    def _encode(
        self, history: Tensor, positions: Tensor, per_history: Callable[..., Tensor]
    ) -> Tensor:
        """Each event's state. `per_history` applies a causal function to each history's rows."""
        scale = self.positions.shape[1] ** 0.5
        states = self._drop(history * scale + F.embedding(positions, self.positions))
        for block in self.blocks.children():
            states = self._block(block, states, per_history)
        states = self.norm(states)
        if self.items.is_semantic:
            # Add the history's recency-weighted mean, so that attention learns only a residual.
            summed = F.normalize(states) + F.normalize(per_history(_decayed_sums, history))
            states = F.normalize(summed) / TEMPERATURE
        return states

    def _block(self, block: Any, states: Tensor, per_history: Callable[..., Tensor]) -> Tensor:
        attention, drop = block.self_attn, self._drop
        qkv = F.linear(block.norm1(states), attention.in_proj_weight, attention.in_proj_bias)
        states = states + drop(attention.out_proj(per_history(self._attend, qkv)))
        return states + drop(block.linear2(drop(block.linear1(block.norm2(states)).relu())))

    def _attend(self, projected: Tensor) -> Tensor:
        """Causal attention, from [B, L, 3 x width] queries, keys and values to [B, L, width]."""
        query, key, value = projected.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        rate = self.dropout * self.training
        attended = F.scaled_dot_product_attention(query, key, value, None, rate, is_causal=True)
        return attended.transpose(1, 2).flatten(2)

    def _drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.dropout) if self.training else values


def _decayed_sums(history: Tensor) -> Tensor:
    """For each event of [B, L, d] histories, the decayed sum of the vectors up to it."""
    steps = torch.arange(history.shape[1], device=history.device)
    return (
        torch.pow(DECAY, (steps[:, None] - steps).clamp(min=0).to(history.dtype)).tril() @ history
    )


class _LengthBuckets:
    """Buckets histories by length, and pads each only to the longest of its bucket."""

    def __init__(self, events: Ragged, tensor: Callable[[NDArray], Tensor]) -> None:
        buckets = np.searchsorted(_BUCKET_LIMITS, events.lengths)
        rows, self.shapes = [], []
        unpadded, start = np.empty(len(events.values), np.int64), 0
        for bucket in np.unique(buckets):
            group = events.take(np.flatnonzero(buckets == bucket))
            padded = np.zeros((len(group), group.lengths.max()), np.int64)
            padded[group.owners, group.positions] = group.values
            unpadded[group.values] = start + group.owners * padded.shape[1] + group.positions
            rows.append(padded.ravel())
            self.shapes.append(padded.shape)
            start += padded.size
        self.rows, self.unpadded = tensor(np.concatenate(rows)), tensor(unpadded)

    def apply(self, causal: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        """Apply a function of padded [B, L, d] histories to unpadded [T, d] events.

        The padding follows the events, so a causal function needs no mask for it.
        """
        padded = F.embedding(self.rows, values).split([b * length for b, length in self.shapes])
        results = map(causal, map(torch.unflatten, padded, repeat(0), self.shapes))
        return F.embedding(self.unpadded, torch.cat([result.flatten(0, 1) for result in results]))
