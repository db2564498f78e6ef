"""The data that a recommender is fitted on, whether it lies in tables or in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from numpy.typing import ArrayLike

from thaw_core.data import schemas
from thaw_core.data.catalog import Catalog
from thaw_core.data.hashing import seed_of
from thaw_core.errors import InputError
from thaw_core.settings import Split

SequenceStream = Callable[[list[pc.Expression]], Iterator[pa.Table]]
"""Yields the sequences that match each filter, in the order of the filters."""


@dataclass(frozen=True)
class TrainingData:
    """A catalog, and Arrow datasets with the columns that `thaw_core.data.schemas` declares."""

    catalog: Catalog
    sequences: ds.Dataset
    """`SEQUENCES`: each user's training events, cut into pieces of at most `max_history`."""
    preferences: ds.Dataset | None = None
    """`PREFERENCES`: the judge's answers, for the runs that learn from them."""
    validation: ds.Dataset | None = None
    """`MOMENTS`: requests with their true next items, on which to choose hyperparameters."""
    stream: SequenceStream | None = None
    """Another way to read `sequences`, such as one that reads ahead while the model trains."""

    def read_sequences(self, filters: list[pc.Expression]) -> Iterator[pa.Table]:
        """Yield the sequences that match each filter, one table at a time."""
        if self.stream:
            return self.stream(filters)
        return (self.sequences.to_table(filter=where) for where in filters)

    @classmethod
    def from_arrays(
        cls, users: ArrayLike, items: ArrayLike, max_history: int = Split().max_history
    ) -> Self:
        """Build the data from a log of events. Its items have no text, so it suits the `id` runs.

        Args:
            users: The user of each event. Models see the ids as strings.
            items: The item of each event, as a number from 0. Each user's events are oldest first.
            max_history: The length of the longest training sequence.

        Raises:
            InputError: If the arrays are empty or differ in length, or an item is no such number.
        """
        users, items = np.asarray(users).astype(str), np.asarray(items)
        if items.ndim != 1 or users.shape != items.shape or not len(items):
            raise InputError("users and items must be flat, equally long and not empty.")
        if items.dtype.kind not in "iu" or items.min() < 0:
            raise InputError("items must be whole numbers from 0: number the items first.")
        order = np.argsort(users, kind="stable")
        user_ids, starts = np.unique(users[order], return_index=True)
        timelines = np.split(items[order].astype(np.int64), starts[1:])
        rows = [
            row
            for user, timeline in zip(user_ids.tolist(), timelines, strict=True)
            for row in _sequences_of(user, timeline.tolist(), max_history)
        ]
        events = np.bincount(np.concatenate(timelines))
        catalog = {
            "item_id": np.arange(len(events)).astype(str),
            "is_cold": events == 0,
            "events": events,
            "training_events": events,
            "launched_at": pa.nulls(len(events), schemas.TIME),
        }
        sequences = pa.Table.from_pylist(rows, schemas.SEQUENCES)
        return cls(Catalog(pa.table(catalog)), ds.dataset(sequences))


def _sequences_of(user: str, items: list[int], max_history: int) -> Iterator[dict[str, object]]:
    """Cut one user's events into rows of `SEQUENCES`, the latest first."""
    previous = [-1, *items[:-1]]
    for end in range(len(items), 0, -max_history):
        start = max(0, end - max_history)
        yield {
            "key": seed_of(user, end) * 16 - 2**63,  # segments need keys all over int64's range
            "user_id": user,
            "items": items[start:end],
            "previous": previous[start:end],
            "ages": [0.0] * (end - start),
            "are_targets": [True] * (end - start),
        }
