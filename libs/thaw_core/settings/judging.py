"""Settings for the pairs that the LLM judges, the judge and its audit."""

import re
from string import Formatter
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from thaw_core.errors import InputError
from thaw_core.settings.bounds import MAX_COUNT, Count, Name, at_most
from thaw_core.settings.section import Section, Share

_THAWS_FIELDS = ("model", "messages", "prompt", "echo", "logprobs", "stream")
"""Of a request to a server."""


class Sample(Section):
    share: Share = 0.2
    """The share of the training queries that are judged."""
    max_queries: Annotated[int, Field(ge=0), at_most(MAX_COUNT)] = 400
    """A cap on their number in each split. 0 is no cap."""
    candidates: Annotated[int, Field(ge=2, le=16)] = 4
    """Cold items drawn for each query. Every two of them are a pair."""
    history: Annotated[int, Field(ge=1, le=100)] = 5
    """How many of a history's latest titles the judge is shown."""


class Judge(Section):
    model: Name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A causal language model: its name on the Hugging Face Hub or on the server, or a folder."""
    revision: Name | None = None
    asking: Literal["lift", "choice"] = "lift"
    """Likelihood lift, or the A/B question in both orders."""
    engine: Literal["auto", "transformers", "vllm", "server"] = "auto"
    """By default the server if there is a `url`, or vLLM if it is installed and has a GPU."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    url: str | None = None
    """An OpenAI-compatible server, such as http://127.0.0.1:8000/v1."""
    vllm_options: dict[str, JsonValue] = Field({})
    """More arguments for `vllm.LLM`."""
    server_options: dict[str, JsonValue] = Field({})
    """Fields that are added to each request to the server, or replace thaw's."""
    noun: str = "products"
    verb: str = "purchased"
    lift_template: str = "{noun} that one customer {verb}, in order:\n{history}"
    choice_template: str = (
        "A user {verb} these {noun}, in this order:\n{history}"
        "Which would the user rather have {verb} next?\nA: {a}\nB: {b}\n"
        "Answer with the letter A or B alone."
    )
    title_tokens: Annotated[int, Field(ge=4, le=512)] = 40
    """A title is cut to this many tokens."""
    prompt_tokens: Annotated[int, Field(ge=64, le=8192)] = 1024
    """A history loses its oldest titles until the whole prompt fits in this many."""

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        # Not a ValueError, whose message would repeat the secret.
        if url is not None and not re.fullmatch(r"https?://[^\s@?#]+", url):
            raise InputError(
                "judge.url must look like http://127.0.0.1:8000/v1, with no password or query: "
                "put the key in the environment variable THAW_API_KEY."
            )
        return url and url.rstrip("/")

    @field_validator("lift_template", "choice_template")
    @classmethod
    def _slots(cls, template: str, info: ValidationInfo) -> str:
        needed = ["history"] if info.field_name == "lift_template" else ["a", "b", "history"]
        slots = [part[1:] for part in Formatter().parse(template) if part[1] is not None]
        named = sorted(slot for slot in slots if slot[0] not in ("noun", "verb"))
        if named != [(name, "", None) for name in needed]:
            listed = ", ".join(f"{{{name}}}" for name in needed)
            raise ValueError(f"it must hold {listed} once, and may hold {{noun}} and {{verb}}")
        if info.mode == "python" and any(spec or conversion for _, spec, conversion in slots):
            raise ValueError("{noun} and {verb} take no format")
        if info.field_name == "lift_template" and not template.endswith("{history}"):
            raise ValueError("it must end with {history}, since a candidate continues that list")
        return template

    @field_validator("server_options")
    @classmethod
    def _leaves_the_question(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := [name for name in _THAWS_FIELDS if name in options]:
            raise ValueError(f"thaw sets `{taken[0]}` itself")
        return options

    @model_validator(mode="after")
    def _server_has_url(self) -> Self:
        if self.engine != "auto" and (self.engine == "server") != bool(self.url):
            raise InputError("judge.engine=server and judge.url go together: set both, or neither.")
        return self


class Audit(Section):
    pairs: Count = 3000
    """How many pairs of a real and a random item `thaw audit` judges."""
    first_pairs: Count = 450
    """The same for the small audit that comes before any other judging."""
    required: bool = True
    """Whether a judge has to pass it: beat chance, and for `default` add to the trained model."""
