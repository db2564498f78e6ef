"""Stream the training events in segments, so that a worker never holds the whole log.

A segment is a range of the sequences' hashed keys, and so a random sample of them. The number of
segments depends only on the size of the log, so any number of workers take the same steps.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.hashing import rehash
from thaw_core.models.dataset import TrainingData
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.examples import TrainingEvents

SEGMENT_EVENTS = 2**23
"""A segment would have this many events if every sequence had its full length."""


class Segments:
    """One worker's share of each segment. A log of one segment is read once and kept."""

    def __init__(
        self,
        data: TrainingData,
        max_history: int,
        parse: Callable[[pa.Table], TrainingEvents],
        context: DistributedContext,
    ) -> None:
        self.data, self.parse, self.context = data, parse, context
        self.count = data.sequences.count_rows() * max_history // SEGMENT_EVENTS + 1
        self._cached: list[TrainingEvents] = []
        if self.count == 1:
            self._cached = list(self.read([0]))

    def order(self, *salt: object) -> list[int]:
        """The segments' numbers, shuffled by a hash of `salt`."""
        return np.argsort(rehash(np.arange(self.count), *salt)).tolist()

    def read(self, numbers: Sequence[int]) -> Iterator[TrainingEvents]:
        """Yield this worker's events for each of these segments, in turn."""
        if self._cached:
            return iter(self._cached * len(numbers))
        size = self.context.world_size
        shares = [_key_range(n * size + self.context.rank, self.count * size) for n in numbers]
        return map(self.parse, self.data.read_sequences(shares))


def _key_range(number: int, count: int) -> pc.Expression:
    """A filter for one of `count` equal ranges of the 64-bit keys."""
    low, high = (-(2**63) + n * 2**64 // count for n in (number, number + 1))
    return (pc.field("key") >= low) & (pc.field("key") <= high - 1)
