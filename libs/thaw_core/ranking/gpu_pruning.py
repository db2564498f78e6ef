"""The few items that can be in a query's top K by dot product, found with torch on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from thaw_core.ranking.pruning import CROWD, Cells, lengths, lowered


class GpuPruner:
    """Does a `Pruner`'s work. Only each query's few best scores leave the device."""

    def __init__(self, vectors: NDArray[np.float32], launches: NDArray, device: str) -> None:
        self.device, self.longest = device, lengths(vectors).max(initial=0)
        self.vectors, self.launches = self._upload(vectors), self._upload(launches)

    def is_worthwhile(self, k: int) -> bool:
        return len(self.vectors) > CROWD * k

    def contenders(
        self, queries: NDArray[np.float32], times: NDArray[np.int64], seen: Cells, k: int
    ) -> tuple[Cells, NDArray[np.bool_]]:
        """Cells that hold each query's top k, row by row, and the queries that were too crowded."""
        with _full_precision():
            scores = self._upload(queries) @ self.vectors.T
        scores.masked_fill_(self.launches > self._upload(times)[:, None], -torch.inf)
        scores[self._upload(seen[0]), self._upload(seen[1])] = -torch.inf
        best, columns = (each.cpu().numpy() for each in scores.topk(CROWD * k))
        floors = lowered(best[:, k - 1], queries, self.longest)
        is_crowded = (best[:, -1] >= floors) | np.isnan(floors) | np.isnan(best[:, 0])
        rows, places = np.nonzero((best >= floors[:, None]) & ~is_crowded[:, None])
        return (rows, columns[rows, places]), is_crowded

    def _upload(self, values: NDArray) -> torch.Tensor:
        return torch.tensor(values, device=self.device)


@contextmanager
def _full_precision() -> Iterator[None]:
    """The floors allow for float32's rounding, and not for that of TF32 or of autocast."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "ieee"
    try:
        with torch.autocast("cuda", enabled=False):
            yield
    finally:
        matmul.fp32_precision = before
