"""Answer requests in time order, each with the statistics of the last refresh before it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.arrays import to_micros
from thaw_core.data.ragged import Ragged
from thaw_core.nightly.history import History, Request, RequestBatch, batch_size
from thaw_core.nightly.rules import Mask
from thaw_core.nightly.statistics import RunningStatistics


@dataclass(frozen=True)
class ReplayLog:
    """Some users' requests, and what each refresh adds to the statistics."""

    requests: pa.Table
    """Rows of REQUESTS in time order. A user has all of their rows here, or none."""
    statistics: pa.Table
    """Rows of STATISTICS in the order of their refreshes."""
    allow_repeats: bool
    allowed_for: Callable[[str], Mask | None] = lambda _: None
    """What the rules allow each user."""

    def batches(
        self,
        items: RunningStatistics,
        vectors: NDArray | None,
        wanted: NDArray[np.bool_] | None = None,
    ) -> Iterator[tuple[NDArray, RequestBatch]]:
        """Yield batches of requests with their row numbers, bringing `items` up to each one's time.

        Args:
            items: Empty statistics.
            vectors: A model's query vector for each request, if the run has a model.
            wanted: If given, the other requests only add to their users' histories.
        """
        times, refreshes = (
            to_micros(self.requests["timestamp"]),
            to_micros(self.statistics["refresh"]),
        )
        rows = np.arange(len(times)) if wanted is None else np.flatnonzero(wanted)
        visible = np.searchsorted(refreshes, times[rows], side="right")
        size = batch_size(items.features.size)
        requests, added = self._requests(times, set(rows.tolist())), 0
        for start, end in pairwise([*np.flatnonzero(np.diff(visible, prepend=-1)), len(rows)]):
            items.add(self.statistics.slice(added, visible[start] - added))
            added = visible[start]
            for part in np.split(rows[start:end], range(size, end - start, size)):
                queries = None if vectors is None else vectors[part]
                yield (
                    part,
                    RequestBatch([next(requests) for _ in part], queries, items.features.size),
                )

    def _requests(self, times: NDArray, wanted: set[int]) -> Iterator[Request]:
        columns = [
            Ragged.from_arrow(self.requests[n]) for n in ("new_items", "new_times", "newly_seen")
        ]
        users = self.requests["user_id"].to_pylist()
        last = {user: row for row, user in enumerate(users)}
        histories = defaultdict[str, History](lambda: History(self.allow_repeats))
        for row, user in enumerate(users):
            histories[user].extend(*(column[row].tolist() for column in columns))
            if row in wanted:
                yield histories[user].request(int(times[row]), self.allowed_for(user))
            if last[user] == row:
                del histories[user]
