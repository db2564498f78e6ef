"""A weighted sum of signals for one batch of requests, at any items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.nightly.history import RequestBatch
from thaw_core.nightly.items import ItemStatistics
from thaw_core.nightly.products import ALL, Columns, is_shared
from thaw_core.nightly.signals import Signal
from thaw_core.ranking.topk import NO_ITEM, TopK, top_k_of


class Term(NamedTuple):
    signal: Signal
    weight: float | NDArray
    """One for all items, or one for each."""

    def weight_at(self, columns: Columns) -> float | NDArray:
        return self.weight[columns] if isinstance(self.weight, np.ndarray) else self.weight


def prepare(signal: Signal, batch: RequestBatch, items: ItemStatistics) -> Any:
    """`signal.prepare`, once for each batch, since scores, trials and reasons all need it."""
    key = signal.model_copy(update={"weight": 1}), id(items), items.version
    if key not in batch.prepared:  # it holds `items` too, so that no other gets their id
        batch.prepared[key] = signal.prepare(batch, items), items
    return batch.prepared[key][0]


class BatchScorer:
    """Sums are in float64 and rounded to float32, which hides the order of summing."""

    def __init__(
        self, terms: Sequence[Term], batch: RequestBatch, items: ItemStatistics, bias: NDArray
    ) -> None:
        self.batch, self.items, self.bias = batch, items, bias
        self.terms: list[tuple[Term, Any]] = [(t, prepare(t.signal, batch, items)) for t in terms]
        """Each term, with what its signal prepared."""

    def parts(self, columns: NDArray) -> list[NDArray]:
        """Each term's weighted values, at each request's own items."""
        return [
            term.signal.at(prepared, self.items, columns) * term.weight_at(columns)
            for term, prepared in self.terms
        ]

    def sums(self, columns: Columns) -> NDArray[np.float32]:
        bias = self.bias[columns]
        total = np.tile(bias, (len(self.batch), 1)) if is_shared(columns) else bias
        for term, prepared in self.terms:
            values, weight = term.signal.at(prepared, self.items, columns), term.weight_at(columns)
            if isinstance(values, sparse.csr_array):
                rows = np.repeat(np.arange(len(total)), np.diff(values.indptr))
                total[rows, values.indices] += weight * values.data
            else:
                total += np.multiply(values, weight, out=values)
        return total.astype(np.float32)

    def scores(self, columns: Columns = ALL) -> "Scores":
        return Scores.masked(self.sums(columns), columns, self.batch, self.items)


@dataclass(frozen=True)
class Scores:
    """Scores of some items for each request. Of equal scores the earlier item wins."""

    values: NDArray[np.float32]
    """[requests, C]. Minus infinity marks what the request may not be given."""
    columns: NDArray[np.int32]
    """[requests, C]: the items, ascending in each row."""

    @classmethod
    def masked(
        cls, values: NDArray, columns: Columns, batch: RequestBatch, items: ItemStatistics
    ) -> "Scores":
        """Leave out what is seen, not launched, not allowed, or twice in a row's columns."""
        launches, seen = items.features.launches[columns], batch.seen
        numbers = np.arange(len(launches)) if isinstance(columns, slice) else columns
        grid = np.broadcast_to(numbers.astype(np.int32, copy=False), values.shape)
        if is_shared(columns):
            late = np.flatnonzero(launches > batch.times.min())
            is_late = launches[late] > batch.times[:, None]
            values[:, late] = np.where(is_late, -np.inf, values[:, late])
            places = np.searchsorted(numbers, seen.values)
            is_here = np.append(numbers, -1)[places] == seen.values
            values[seen.owners[is_here], places[is_here]] = -np.inf
        else:
            keys = (grid + np.arange(len(grid))[:, None] * batch.catalog_size).ravel()
            had = seen.values + seen.owners * batch.catalog_size
            places = np.searchsorted(keys, had)
            values.flat[places[np.append(keys, -1)[places] == had]] = -np.inf
            values[launches > batch.times[:, None]] = -np.inf
            values[:, 1:][grid[:, 1:] == grid[:, :-1]] = -np.inf
        for row, request in enumerate(batch.requests):
            if request.allowed is not None:
                values[row, ~request.allowed[grid[row]]] = -np.inf
        return cls(values, grid)

    def top(self, k: int, among: NDArray[np.bool_] | None = None) -> TopK:
        """Each request's top k, of all its items or of those that a [catalog] mask marks."""
        values, width = self.values, self.values.shape[1]
        if among is not None:
            is_repeated = self.columns.strides[0] == 0
            values = np.where(among[self.columns[: 1 if is_repeated else None]], values, -np.inf)
        best = top_k_of(values, np.arange(width, dtype=np.int32), k)
        if not width:
            return best
        items = np.take_along_axis(self.columns, best.items, axis=1)
        return TopK(np.where(best.items == NO_ITEM, NO_ITEM, items), best.scores)

    def of(self, row: int, item: int) -> float:
        """A request's score for an item. It is minus infinity if the item was not scored."""
        columns = self.columns[row]
        place = int(columns.searchsorted(np.int32(item)))
        is_here = place < len(columns) and columns[place] == item
        return float(self.values[row, place]) if is_here else -np.inf
