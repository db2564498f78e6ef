"""Adam whose step costs in proportion to the rows in the batch, not to the embedding tables.

In dense Adam, a row with no gradient keeps moving by its momentum. Those momentum-only updates
form a geometric series, which `LazyAdam` adds at once when the row is next read or updated. So the
weights are dense Adam's, except for how epsilon enters the series. torch's SparseAdam drops these
updates, and so learns different weights.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thaw_core.models.lookup import sparse_lookups

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
_DECAY = BETA1 / BETA2**0.5
"""The ratio of one momentum-only update to the one before it."""
_BIAS_CORRECTION_STEPS, _SERIES_TERMS = 20_000, 256
"""Bias correction is negligible after this many steps, and the series after this many terms."""


class LazyAdam(torch.optim.Adam):
    """Lazy Adam for the tables that a `SparseLookup` reads, and dense Adam for other parameters.

    Call `flush` before evaluating or saving the model, or saving this optimizer's state.
    """

    def __init__(self, model: nn.Module, rate: float) -> None:
        super().__init__(model.parameters(), rate, (BETA1, BETA2), EPSILON, fused=True)
        self.rate, self.steps, self.last_step = rate, 0, dict[Tensor, Tensor]()
        steps = np.arange(1, _BIAS_CORRECTION_STEPS + _SERIES_TERMS + 1)
        corrections = np.sqrt(1 - BETA2**steps) / (1 - BETA1**steps)
        tail_sums = np.correlate(corrections, _DECAY ** np.arange(1, _SERIES_TERMS + 1))
        self.tail_sums = torch.from_numpy(tail_sums).to(next(model.parameters()).device)
        """The sum of the remaining momentum-only updates, by step."""
        for table, lookup in sparse_lookups(model).items():
            self.state[table] = {
                name: torch.zeros_like(table) for name in ("exp_avg", "exp_avg_sq")
            }
            self.state[table]["step"] = torch.zeros(())
            self.last_step[table] = torch.zeros(len(table), dtype=torch.int64, device=table.device)
            lookup.pending_update = partial(self._pending_update, table)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for table, last_step in self.last_step.items():
            self.steps = int(self.state[table]["step"])
            last_step.fill_(self.steps)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for table in self.last_step:
            if table.grad is not None:
                gradient, table.grad = table.grad.coalesce(), None
                self._update(table, gradient.indices()[0], gradient.values())
        super().step()
        self.steps += 1

    @torch.no_grad()
    def flush(self) -> None:
        """Apply the pending updates of every row."""
        for table, last_step in self.last_step.items():
            for rows in torch.arange(len(table), device=table.device).split(2**16):
                self._store(table, rows, *self._caught_up(table, rows))
            last_step.fill_(self.steps)
            self.state[table]["step"].fill_(self.steps)

    def _update(self, table: Tensor, rows: Tensor, gradient: Tensor) -> None:
        weights, mean, square = self._caught_up(table, rows)
        step = self.steps + 1
        mean.lerp_(gradient, 1 - BETA1)
        square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        scale = (1 - BETA2**step) ** 0.5
        denominator = square.sqrt().add_(EPSILON * scale)
        weights.addcdiv_(mean, denominator, value=-self.rate * scale / (1 - BETA1**step))
        self._store(table, rows, weights, mean, square)
        self.last_step[table].index_fill_(0, rows, step)

    def _caught_up(self, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """These rows' weights and moments as dense Adam would have them now."""
        mean, square = self._moments(table, rows)
        last = self.last_step[table][rows, None]
        weights = table.index_select(0, rows).add_(self._momentum_updates(mean, square, last))
        idle = self.steps - last
        return weights, mean.mul_(torch.pow(BETA1, idle)), square.mul_(torch.pow(BETA2, idle))

    @torch.no_grad()
    def _pending_update(self, table: Tensor, rows: Tensor) -> Tensor:
        """The updates that these rows lack.

        They are not written, so that workers that read different rows keep equal tables.
        """
        return self._momentum_updates(
            *self._moments(table, rows), self.last_step[table][rows, None]
        )

    def _momentum_updates(self, mean: Tensor, square: Tensor, last: Tensor) -> Tensor:
        """The sum of the momentum-only updates from step `last` until now."""
        remaining = (
            torch.pow(_DECAY, (self.steps - last).double())
            * self.tail_sums[min(self.steps, _BIAS_CORRECTION_STEPS)]
        )
        series = self.tail_sums[last.clamp(max=_BIAS_CORRECTION_STEPS)] - remaining
        denominator = square.sqrt().add_(EPSILON * (1 - torch.pow(BETA2, last + 1)).sqrt())
        return torch.div(mean, denominator, out=denominator).mul_(
            -self.rate * series.to(mean.dtype)
        )

    def _moments(self, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        state = self.state[table]
        return state["exp_avg"].index_select(0, rows), state["exp_avg_sq"].index_select(0, rows)

    def _store(self, table: Tensor, rows: Tensor, *values: Tensor) -> None:
        state = self.state[table]
        for whole, new in zip((table, state["exp_avg"], state["exp_avg_sq"]), values, strict=True):
            whole.index_copy_(0, rows, new)
