"""Every setting, with its default. docs/settings.md is the user's copy of this file."""

import re
from datetime import UTC, date, datetime, time
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from thaw_core.runs import RUNS

LIST_LENGTH = 50
CUTOFFS = (5, 10, 50)

Share = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: object, info: ValidationInfo) -> object:
        if (
            isinstance(value, bool)
            and cls.model_fields[info.field_name or ""].annotation is not bool
        ):
            raise ValueError("it is not a switch")
        return value


class Columns(Section):
    """The input's column names, where they are not among the usual ones."""

    user_id: str | None = None
    item_id: str | None = None
    timestamp: str | None = None
    catalog_item_id: str | None = None
    title: str | None = None
    categories: str | None = None
    launched_at: str | None = None


class Ingest(Section):
    columns: Columns = Columns()
    max_rejected: Fraction = 0.05
    """The share of a file's rows that may be broken before the job stops."""


class Split(Section):
    cut: datetime | None = None
    """Training events are strictly before this time. By default, 70% of the events are."""
    allow_repeats: bool = False
    """Whether items in the history are ranked, and a repeat purchase is a query."""
    user_share: Share = 1.0
    """The share of users whose queries are evaluated. All users train."""
    max_history: Annotated[int, Field(ge=1, le=1024)] = 50
    """How many of a history's latest events a model reads."""

    @field_validator("cut", mode="before")
    @classmethod
    def _midnight(cls, value: object) -> object:
        if re.fullmatch(r"(19|20)\d{6}", str(value)):  # or it would be a second in 1970
            raise ValueError("write a date as 2024-01-31")
        return datetime.combine(value, time()) if type(value) is date else value

    @field_validator("cut")
    @classmethod
    def _utc(cls, value: datetime | None) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


class Embed(Section):
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None


class Sample(Section):
    share: Share = 0.2
    """The share of the training queries that are judged."""
    max_queries: Annotated[int, Field(ge=0)] = 400
    """A cap on their number in each split. 0 is no cap."""
    candidates: Annotated[int, Field(ge=2, le=16)] = 4
    """Cold items drawn for each query. Every two of them are a pair."""
    history: Annotated[int, Field(ge=1, le=100)] = 5
    """How many of a history's latest titles the judge is shown."""


class Judge(Section):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A causal language model: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None
    asking: Literal["lift", "choice"] = "lift"
    """Likelihood lift, or the A/B question in both orders."""


class Train(Section):
    seed: Seed = 0
    """Varies the weights and the batches, and nothing before them."""
    width: Annotated[int, Field(ge=8, multiple_of=8)] = 128
    layers: PositiveInt = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.3
    learning_rate: PositiveFloat = 0.002
    batch_events: PositiveInt = 1536
    """Events in a step, over all workers."""
    negatives: Literal["uniform", "in-batch"] = "uniform"
    """Warm items drawn afresh for each step, or the step's own targets with logQ correction."""
    negative_count: PositiveInt = 512
    epochs: PositiveInt = 20
    """The most that validation may choose."""
    patience: PositiveInt = 2
    """Validation stops after this many epochs without a gain."""
    max_shift: NonNegativeFloat = 0.5
    """How far `default` may move a warm item from its unit-length text vector."""
    preference_weights: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.0, 0.1)
    """Weights of the preference loss among which validation chooses for `default`."""
    aug_weights: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (1.0,)
    """The same, for the `aug` and `shuffled` runs."""


class Exposure(Section):
    max_warm_loss: Fraction = 0.1
    """The share of warm recall@50 that may be given up to show cold items."""
    share: Fraction | None = None
    """Instead: the share of the slots that goes to cold items."""


class Resources(Section):
    """How work is spread. A change here reruns nothing."""

    cpus: PositiveInt | None = None
    """Cores to use. By default, all that this process may run on."""
    spark_memory: Annotated[str, Field(pattern=r"^[1-9]\d*[mg]$")] = "2g"
    partitions: PositiveInt | None = None
    """Spark's shuffle partitions. By default, one for each core."""
    actors: PositiveInt | None = None
    """Copies of the judge and of the text encoder. By default, one for each GPU or four cores."""
    train_workers: PositiveInt | None = None
    """Data-parallel training workers. By default, one for each GPU, or one."""


class Settings(Section):
    profile: Literal["cpu", "gpu"] = "cpu"
    """Sizes the judge's work. By default `gpu` where the machine has an NVIDIA GPU."""
    seed: Seed = 0
    runs: Annotated[tuple[str, ...], Field(min_length=1)] = (
        "popular",
        "text-history",
        "sasrec-id",
        "sasrec-aug",
        "default",
    )
    ingest: Ingest = Ingest()
    split: Split = Split()
    embed: Embed = Embed()
    sample: Sample = Sample()
    judge: Judge = Judge()
    train: Train = Train()
    exposure: Exposure = Exposure()
    resources: Resources = Resources()
    sweep: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = {}
    """For each named setting, other values to try, one setting at a time."""

    @field_validator("runs")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in RUNS:
                nearest = get_close_matches(name, RUNS, n=1, cutoff=0)[0]
                raise ValueError(f"there is no run {name!r}; did you mean {nearest!r}?")
        return tuple(name for name in RUNS if name in names)

    @model_validator(mode="before")
    @classmethod
    def _apply_profile(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("profile") != "gpu":
            return given
        return given | {
            section: defaults | given.get(section, {})
            for section, defaults in GPU_PROFILE.items()
            if isinstance(given.get(section, {}), dict)
        }


GPU_PROFILE: dict[str, dict[str, Any]] = {
    "sample": {"max_queries": 0, "candidates": 2, "history": 10},
    "judge": {"model": "HuggingFaceTB/SmolLM2-1.7B-Instruct"},
}
