"""What an LLM engine provides. Each is a module here, `on_NAME`, with an `LLMBackend` class."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

from thaw_core.settings import Judge, Resources

LETTERS = ("A", "B")


@dataclass(frozen=True)
class Prompt:
    """Plain text, and the endings that it is scored with. An engine may share work among them."""

    text: str
    endings: Sequence[str]


@dataclass(frozen=True)
class Reply:
    values: list[list[float]]
    """For each ending or message. An empty list is no answer."""
    tokens: int
    """What the engine had to read."""


class LLMBackend(Protocol):
    @property
    def context(self) -> int:
        """The most tokens of text in a message, or in a prompt and one ending."""

    def count(self, text: str) -> int:
        """The tokens in a text."""

    def cut(self, text: str, tokens: int) -> str:
        """The start of a text, within this many tokens."""

    def likelihoods(self, prompts: Sequence[Prompt]) -> list[Reply]:
        """The log-probability of each token of each ending, as the continuation of a document."""

    def letter_odds(self, groups: Sequence[Sequence[str]]) -> list[Reply]:
        """[log P(A) - log P(B)] in answer to each chat message. Those of a group begin alike."""


def start_engine(judge: Judge, resources: Resources, gpus: int = 0) -> LLMBackend:
    """`judge` has its engine and dtype settled; see `thaw.runtime.hub.pinned`."""
    module, name = {
        "transformers": ("hf", "TransformersBackend"),
        "vllm": ("vllm", "VLLMBackend"),
        "server": ("server", "OpenAIBackend"),
    }[judge.engine]
    return getattr(import_module(f"thaw_core.llm.backends.{module}"), name)(judge, resources, gpus)
