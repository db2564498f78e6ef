"""Adam whose step costs what the batch touched, and not the size of the embedding tables.

In plain Adam a row that gets no gradient still coasts on its momentum, by a geometric series. Here
that series is added in one go, when the row is next read or updated. So the weights are plain
Adam's, up to how its epsilon enters the series. torch's SparseAdam drops the series instead, and
then learns differently.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thaw_core.models.lookup import lookups

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
_DECAY = BETA1 / BETA2**0.5
"""Of a coasting row's update, from one step to the next."""
_SETTLED, _TERMS = 20_000, 256
"""After so many steps bias correction is over, and after so many terms the series."""


class LazyAdam(torch.optim.Adam):
    """Call `settle` before the model's tables are read as a whole, or this state is saved."""

    def __init__(self, model: nn.Module, rate: float) -> None:
        super().__init__(model.parameters(), rate, (BETA1, BETA2), EPSILON, fused=True)
        self.rate, self.steps, self.updated = rate, 0, dict[Tensor, Tensor]()
        steps = np.arange(1, _SETTLED + _TERMS + 1)
        corrections = np.sqrt(1 - BETA2**steps) / (1 - BETA1**steps)
        tails = np.correlate(corrections, _DECAY ** np.arange(1, _TERMS + 1))
        self.tails = torch.from_numpy(tails).to(next(model.parameters()).device)
        """For each step, all that a row coasts after it."""
        for table, lookup in lookups(model).items():
            self.state[table] = {
                name: torch.zeros_like(table) for name in ("exp_avg", "exp_avg_sq")
            }
            self.state[table]["step"] = torch.zeros(())
            self.updated[table] = torch.zeros(len(table), dtype=torch.int64, device=table.device)
            lookup.owed = partial(self._owed, table)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for table, updated in self.updated.items():
            self.steps = int(self.state[table]["step"])
            updated.fill_(self.steps)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for table in self.updated:
            if table.grad is not None:
                gradient, table.grad = table.grad.coalesce(), None
                self._update(table, gradient.indices()[0], gradient.values())
        super().step()
        self.steps += 1

    @torch.no_grad()
    def settle(self) -> None:
        for table, updated in self.updated.items():
            for rows in torch.arange(len(table), device=table.device).split(2**16):
                self._store(table, rows, *self._caught_up(table, rows))
            updated.fill_(self.steps)
            self.state[table]["step"].fill_(self.steps)

    def _update(self, table: Tensor, rows: Tensor, gradient: Tensor) -> None:
        weights, mean, square = self._caught_up(table, rows)
        step = self.steps + 1
        mean.lerp_(gradient, 1 - BETA1)
        square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        scale = (1 - BETA2**step) ** 0.5
        spread = square.sqrt().add_(EPSILON * scale)
        weights.addcdiv_(mean, spread, value=-self.rate * scale / (1 - BETA1**step))
        self._store(table, rows, weights, mean, square)
        self.updated[table][rows] = step

    def _caught_up(self, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """These rows' weights and moments, as they would be had no step left them out."""
        mean, square = self._moments(table, rows)
        last = self.updated[table][rows, None]
        weights = table.index_select(0, rows).add_(self._coasted(mean, square, last))
        idle = self.steps - last
        return weights, mean.mul_(BETA1**idle), square.mul_(BETA2**idle)

    @torch.no_grad()
    def _owed(self, table: Tensor, rows: Tensor) -> Tensor:
        """Reading changes nothing, so workers that read different rows keep equal tables."""
        return self._coasted(*self._moments(table, rows), self.updated[table][rows, None])

    def _coasted(self, mean: Tensor, square: Tensor, last: Tensor) -> Tensor:
        still_to_come = (
            _DECAY ** (self.steps - last).double() * self.tails[min(self.steps, _SETTLED)]
        )
        series = self.tails[last.clamp(max=_SETTLED)] - still_to_come
        spread = square.sqrt().add_(EPSILON * (1 - BETA2 ** (last + 1)).sqrt())
        return torch.div(mean, spread, out=spread).mul_(-self.rate * series.to(mean.dtype))

    def _moments(self, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        state = self.state[table]
        return state["exp_avg"].index_select(0, rows), state["exp_avg_sq"].index_select(0, rows)

    def _store(self, table: Tensor, rows: Tensor, *values: Tensor) -> None:
        state = self.state[table]
        for whole, new in zip((table, state["exp_avg"], state["exp_avg_sq"]), values, strict=True):
            whole.index_copy_(0, rows, new)
