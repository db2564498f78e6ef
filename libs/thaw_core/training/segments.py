"""The training events as a stream. A worker holds its share of one segment at a time.

A segment is a range of the sequences' hashed keys, and so a random sample of them. How the log
is cut depends on its size alone, so any number of workers take the same steps.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.hashing import rehash
from thaw_core.io import tables
from thaw_core.io.tables import Snapshot
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.examples import TrainingEvents

SEGMENT_EVENTS = 2**23
"""A segment would have this many events if every sequence had its full length."""


class Segments:
    def __init__(
        self,
        sequences: Snapshot,
        length: int,
        parse: Callable[[pa.Table], TrainingEvents],
        team: DistributedContext,
    ) -> None:
        self.sequences, self.parse, self.team = sequences, parse, team
        self.count = tables.dataset(sequences).count_rows() * length // SEGMENT_EVENTS + 1
        self._only: list[TrainingEvents] = []
        if self.count == 1:
            self._only = list(self.read([0]))

    def order(self, *salt: object) -> list[int]:
        return np.argsort(rehash(np.arange(self.count), *salt)).tolist()

    def read(self, numbers: Sequence[int]) -> Iterator[TrainingEvents]:
        """This worker's events of each of these segments."""
        if self._only:
            return iter(self._only * len(numbers))
        size = self.team.world_size
        shares = [_key_range(n * size + self.team.rank, self.count * size) for n in numbers]
        return map(self.parse, self.team.stream(self.sequences, shares))


def _key_range(number: int, count: int) -> pc.Expression:
    low, high = (-(2**63) + n * 2**64 // count for n in (number, number + 1))
    return (pc.field("key") >= low) & (pc.field("key") <= high - 1)
