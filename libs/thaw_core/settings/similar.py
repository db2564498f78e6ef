"""Settings for similar items and their review."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from thaw_core.errors import InputError
from thaw_core.settings.bounds import Name, at_most
from thaw_core.settings.methods import Exploration, Method
from thaw_core.settings.section import Section, Share


class Similar(Section):
    method: Method = "default"
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    exploration: Exploration = "greedy"
    diversity: Annotated[float, Field(ge=1, le=9)] = 3
    """When exploring: the distinct items in ten draws of a list's first slot."""

    @model_validator(mode="after")
    def _has_spreads(self) -> Self:
        if self.exploration == "thompson" and self.method != "varct":
            raise InputError(
                "Thompson sampling needs the spreads that only varct learns: set "
                "similar.method=varct, or similar.exploration=noise."
            )
        return self


class Backbone(Section):
    """The encoder that `ct` and `varct` tune, and that the `bert` methods use as it is."""

    model: Name = "google/bert_uncased_L-2_H-128_A-2"
    revision: str | None = None
    layers: Annotated[int, Field(ge=0), at_most(1000)] = 0
    """How many of its first layers are kept. 0 keeps all."""
    tokens: Annotated[int, Field(ge=4, le=512)] = 32
    """A text is cut to this many."""


class Tune(Section):
    epochs: Annotated[int, Field(ge=1), at_most(10_000)] = 20
    batch_texts: Annotated[int, Field(ge=1), at_most(65_536)] = 64
    """Texts in a step, over all workers."""
    learning_rate: Annotated[float, Field(gt=0), at_most(0.1)] | None = None
    """By default lower for a larger backbone."""
    masked: Share = 0.15
    """The share of tokens that `ct` hides and predicts."""
    beta: Annotated[float, Field(ge=0), at_most(1000)] = 0.002
    """The weight of `varct`'s KL term."""


class Review(Section):
    tasks: Annotated[int, Field(ge=1, le=10_000)] = 200
    methods: tuple[Method, Method, Method, Method] | None = None
    """Which propose the candidates. By default `similar.method` and three that cost nothing."""
