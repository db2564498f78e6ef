"""The interface of an LLM backend, and the function that starts one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from thaw_core.settings import Judge, Resources

LETTERS = ("A", "B")


@dataclass(frozen=True)
class Prompt:
    """A text and the continuations to score after it. A backend may read the text only once."""

    text: str
    continuations: Sequence[str]


@dataclass(frozen=True)
class Reply:
    """A backend's scores for one prompt, or for one group of messages."""

    values: list[list[float]]
    """A list for each continuation or message. It is empty if there was no answer."""
    tokens: int
    """The number of tokens that the backend had to read."""


class LLMBackend(Protocol):
    """A language model that scores text. It never generates any."""

    @property
    def max_prompt_tokens(self) -> int:
        """The token limit for a message, or for a prompt plus one continuation."""

    def count_tokens(self, text: str) -> int:
        """Return the number of tokens in a text."""

    def truncate(self, text: str, tokens: int) -> str:
        """Return the start of a text, of at most this many tokens."""

    def score_continuations(self, prompts: Sequence[Prompt]) -> list[Reply]:
        """Return the log-probability of each token of each continuation, with no chat template."""

    def score_choices(self, groups: Sequence[Sequence[str]]) -> list[Reply]:
        """Return [log P(A) - log P(B)] for the first token of the answer to each chat message.

        The messages of a group share a prefix, which a backend may read only once.
        """


def start_backend(judge: Judge, resources: Resources, gpus: int = 0) -> LLMBackend:
    """Load the model, or prepare the client of its server.

    Only the chosen backend is imported: vLLM is optional, and transformers is slow to import.

    Args:
        judge: Settings whose `engine` and `dtype` are resolved; see `thaw.runtime.hub`.
        resources: The limits on requests to a server.
        gpus: How many GPUs a local model uses. With 0 it runs on the CPU.

    Raises:
        InputError: The model or the server's key cannot be used.
        ValueError: `judge.engine` is still `auto`.
    """
    match judge.engine:
        case "transformers":
            from thaw_core.llm.backends.hf import TransformersBackend

            return TransformersBackend(judge, gpus)
        case "vllm":
            from thaw_core.llm.backends.vllm import VLLMBackend

            return VLLMBackend(judge, gpus)
        case "server":
            from thaw_core.llm.backends.server import OpenAIBackend

            return OpenAIBackend(judge, resources)
        case "auto":
            raise ValueError("judge.engine must be resolved before its backend is started.")
