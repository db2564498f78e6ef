"""Training examples as arrays: one worker's share of the events and of the preferences."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from thaw_core.data.arrays import positions_in
from thaw_core.data.catalog import Catalog
from thaw_core.data.hashing import rehash
from thaw_core.data.ragged import Ragged
from thaw_core.models.neural import Vocabulary
from thaw_core.models.recommender import latest_events
from thaw_core.models.registry import backbone_class
from thaw_core.settings.runs import Run

RECENCY_HALF_LIFE = 2.0
"""In a blended run, an event's weight halves with every so many median ages of the events."""


@dataclass(frozen=True)
class TrainingEvents:
    """Next-item examples, with one row for each sequence.

    Within a row, item `targets[n]` followed item `inputs[n]`, and its loss counts `weights[n]`.
    """

    keys: NDArray[np.int64]
    users: NDArray[np.int64]
    inputs: Ragged
    targets: Ragged
    weights: Ragged

    @classmethod
    def from_table(cls, sequences: pa.Table, run: Run, vocabulary: Vocabulary) -> Self:
        """Parse rows of the `sequences` table. Those with nothing to predict are dropped."""
        sequences = sequences.sort_by("key")
        inputs, targets, ages, are_targets = (
            Ragged.from_arrow(sequences[name])
            for name in ("previous", "items", "ages", "are_targets")
        )
        # A user's first event has no input. Only a model that knows users by id can learn from it.
        usable = (inputs.values >= 0) | (not backbone_class(run).reads_history)
        inputs = Ragged(np.where(inputs.values >= 0, inputs.values, targets.values), inputs.offsets)
        decay = 0.5 ** (1 / RECENCY_HALF_LIFE) if run.blended else 1.0
        # An event that is no target gets no weight, but stays in the history of later ones.
        weights = Ragged((are_targets.values * decay**ages.values).astype(np.float32), ages.offsets)
        events = cls(
            sequences["key"].to_numpy(),
            positions_in(sequences["user_id"], vocabulary.users).clip(0),
            *(column.where(usable) for column in (inputs, targets, weights)),
        )
        return events.take(np.unique(events.weights.owners[events.weights.values > 0]))

    def take(self, rows: NDArray) -> Self:
        columns = (column.take(rows) for column in (self.inputs, self.targets, self.weights))
        return type(self)(self.keys[rows], self.users[rows], *columns)


@dataclass(frozen=True)
class PreferencePairs:
    """The judge's preferences: after each history, `labels` is the probability that a beats b."""

    keys: NDArray[np.int64]
    users: NDArray[np.int64]
    histories: Ragged
    a: NDArray[np.int64]
    b: NDArray[np.int64]
    labels: NDArray[np.float32]

    @classmethod
    def from_table(
        cls,
        preferences: pa.Table,
        run: Run,
        catalog: Catalog,
        vocabulary: Vocabulary,
        max_history: int,
    ) -> Self:
        """Parse rows of the `preferences` table into the kind of label that the run uses."""
        rows = preferences.sort_by([(name, "ascending") for name in ("key", "item_a", "item_b")])
        keys = rows["key"].to_numpy()
        labels = rows["blended" if run.labels == "soft" else "probability"].to_numpy()
        if run.labels == "hard":
            labels = (np.sign(labels - 0.5) + 1) / 2
        elif run.labels == "shuffled":
            within_query = np.arange(len(keys)) - np.searchsorted(keys, keys)
            labels = rehash(keys ^ within_query, "shuffled") % 2
        lengths = pc.list_value_length(rows["history"]).to_numpy()
        histories = Ragged.of(positions_in(pc.list_flatten(rows["history"]), catalog.ids), lengths)
        return cls(
            keys,
            positions_in(rows["user_id"], vocabulary.users).clip(0),
            latest_events(histories, max_history),
            positions_in(rows["item_a"], catalog.ids),
            positions_in(rows["item_b"], catalog.ids),
            labels.astype(np.float32),
        )

    def take(self, rows: NDArray) -> Self:
        histories = self.histories.take(rows)
        return type(self)(
            self.keys[rows],
            self.users[rows],
            histories,
            self.a[rows],
            self.b[rows],
            self.labels[rows],
        )


def assign_batches(keys: NDArray[np.int64], steps: int, *salt: object) -> Ragged:
    """List the rows of each step. A row's step follows from its key, whichever worker has it."""
    step = rehash(keys, *salt) % steps
    return Ragged.of(np.argsort(step, kind="stable"), np.bincount(step, minlength=steps))
