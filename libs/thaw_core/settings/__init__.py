"""Every setting, with its default. docs/settings.md is the user's copy of this package."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from thaw_core.settings.ingest import PURCHASES, Columns, Events, Ingest
from thaw_core.settings.judging import Audit, Judge, Sample
from thaw_core.settings.methods import Method
from thaw_core.settings.recommending import Embed, Exposure, Replay, Serving, Split, Train
from thaw_core.settings.resources import Resources
from thaw_core.settings.rules import Rules, Variety
from thaw_core.settings.runs import RUNS
from thaw_core.settings.section import Section, Seed
from thaw_core.settings.similar import Backbone, Review, Similar, Tune

__all__ = [
    "CUTOFFS",
    "GPU_PROFILE",
    "LIST_LENGTH",
    "NOT_OF_A_BACKTEST",
    "PURCHASES",
    "QUERIES_PER_BATCH",
    "Audit",
    "Backbone",
    "Columns",
    "Embed",
    "Events",
    "Exposure",
    "Ingest",
    "Judge",
    "Replay",
    "Resources",
    "Review",
    "Rules",
    "Sample",
    "Serving",
    "Settings",
    "Similar",
    "Split",
    "Train",
    "Tune",
    "Variety",
]

LIST_LENGTH = 50
CUTOFFS = (5, 10, 50)
QUERIES_PER_BATCH = 16
NOT_OF_A_BACKTEST = ("resources", "methods", "similar", "backbone", "tune", "review")
"""No figure of a backtest depends on these sections."""


class Settings(Section):
    profile: Literal["cpu", "gpu"] = "cpu"
    """Sizes judging and tuning. By default `gpu` where the machine has an NVIDIA GPU."""
    seed: Seed = 0
    runs: Annotated[tuple[str, ...], Field(min_length=1)] = (
        "popular",
        "trending",
        "newest",
        "repeat",
        "item-knn",
        "text-history",
        "sasrec-id",
        "sasrec-aug",
        "default",
    )
    ingest: Ingest = Ingest()
    events: Events = Events()
    split: Split = Split()
    embed: Embed = Embed()
    sample: Sample = Sample()
    judge: Judge = Judge()
    audit: Audit = Audit()
    train: Train = Train()
    exposure: Exposure = Exposure()
    variety: Variety = Variety()
    rules: Rules = Rules()
    replay: Replay = Replay()
    serving: Serving = Serving()
    methods: Annotated[tuple[Method, ...], Field(min_length=1)] = (
        "random",
        "tfidf",
        "bm25",
        "sentence",
        "default",
    )
    """Those that `agreement` compares."""
    similar: Similar = Similar()
    backbone: Backbone = Backbone()
    tune: Tune = Tune()
    review: Review = Review()
    resources: Resources = Resources()
    sweep: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = Field({})
    """For each named setting, other values to try, one setting at a time."""

    @field_validator("runs")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in RUNS:
                nearest = get_close_matches(name, RUNS, n=1, cutoff=0)[0]
                raise ValueError(f"there is no run {name!r}; did you mean {nearest!r}?")
        return tuple(name for name in RUNS if name in names)

    @property
    def applicable_runs(self) -> tuple[str, ...]:
        """`repeat` needs repeats. Whether `newest` applies shows only in the catalog."""
        return tuple(run for run in self.runs if run != "repeat" or self.split.allow_repeats)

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
    "judge": {"model": "HuggingFaceTB/SmolLM3-3B"},
    "backbone": {"model": "distilbert/distilbert-base-uncased"},
}
