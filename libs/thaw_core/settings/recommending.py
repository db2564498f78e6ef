"""Settings for splitting the log, fitting recommenders and serving their lists."""

import re
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
)

from thaw_core.settings.bounds import Count, Name, at_most
from thaw_core.settings.section import Fraction, Section, Seed, Share, Time

Weight = Annotated[float, Field(ge=0), at_most(10**6)]


class Split(Section):
    cut: Time | None = None
    """Training events are strictly before this time. By default, 70% of the events are."""
    allow_repeats: bool = False
    """Whether items in the history are ranked, and a repeat purchase is a query."""
    user_share: Share = 1.0
    """The share of users whose queries are evaluated. All users train."""
    max_history: Annotated[int, Field(ge=1, le=1024)] = 50
    """How many of a history's latest events a model reads."""


class Embed(Section):
    model: Name = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None


class Train(Section):
    seed: Seed = 0
    """Varies the weights and the batches, and nothing before them."""
    width: Annotated[int, Field(ge=8, multiple_of=8), at_most(4096)] = 128
    layers: Annotated[int, Field(ge=1), at_most(64)] = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """By default what validation favoured for each kind of run: see `Run.dropout`."""
    learning_rate: Annotated[float, Field(gt=0), at_most(1)] = 0.002
    precision: Literal["float32", "mixed"] = "float32"
    """`mixed` multiplies in bfloat16. Weights, their updates and the loss stay in float32."""
    batch_events: Count = 1536
    """Events in a step, over all workers."""
    negatives: Literal["in-batch", "uniform"] = "in-batch"
    """The step's own targets with the logQ correction, or warm items drawn for each step."""
    negative_count: Annotated[int, Field(ge=1), at_most(2**20)] = 512
    epochs: Count = 20
    """The most that validation may choose."""
    patience: Count = 2
    """Validation stops after this many epochs without a gain."""
    max_shift: Weight = 0.5
    """How far `default` may move a warm item from its unit-length text vector."""
    preference_weights: Annotated[tuple[Weight, ...], Field(min_length=1)] = (0.0, 0.1)
    """Weights of the preference loss among which validation chooses for `default`."""
    aug_weights: Annotated[tuple[Annotated[Weight, Field(gt=0)], ...], Field(min_length=1)] = (1.0,)
    """The same, for the `aug` and `shuffled` runs."""


class Exposure(Section):
    max_trial_loss: Fraction | None = None
    """The share of served recall to give up for trying new items. By default, part of the lead."""
    max_warm_loss: Fraction | None = None
    """Instead, a limit: the most that all new items may cost in the recall of the others."""
    share: Fraction | None = None
    """Instead of both: the share of the slots that goes to new items."""


def _as_duration(value: object) -> object:
    """A number is days. `6h`, `2d` and `1w` are read too, besides pydantic's ISO durations."""
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([hdw]?)", str(value))
    hours = {"h": 1, "d": 24, "": 24, "w": 168}
    return timedelta(hours=float(found[1]) * hours[found[2]]) if found else value


class Replay(Section):
    every: Annotated[
        timedelta, BeforeValidator(_as_duration), Field(ge=timedelta(hours=1), le=timedelta(366))
    ] = timedelta(days=1)
    """The time between refreshes. They are at its multiples since 1970-01-01 UTC."""


class Serving(Section):
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    """The length of each user's list."""
    new_days: Annotated[float, Field(ge=0), at_most(10**7)] = 60
    """An item is new for this long after its launch..."""
    new_events: Count = 10
    """...while fewer users than this have an event on it."""
    log: Literal["checked", "whole", "changes"] = "checked"
    """What a refit's log is. A `checked` one is whole, and may not end before the folder's."""
    catalog: Literal["changes", "whole"] = "changes"
    """What a refresh's items file is. An item that a `whole` catalog lacks is withdrawn."""
    min_coverage: Fraction = 0.8
    """The old lists are kept if the new ones have less than this share of their users or slots."""
    now: Time | None = None
    """Items that launch later are not listed. By default, when the command starts."""
    index: Literal["auto", "always", "never"] = "auto"
    """Whether to rank only an index's candidates. `auto` does so for a large catalog."""
    holdout: Fraction = 0.0
    """The share of users who get a baseline's list, for an A/B test."""
    holdout_run: Literal["popular", "trending", "newest", "repeat", "item-knn"] = "trending"
    holdout_seed: Seed = 0
    """Another one picks other users."""
