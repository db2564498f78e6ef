"""Turn questions into prompts that fit the model's context."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from thaw_core.errors import InputError
from thaw_core.llm.backends.base import LLMBackend, Prompt
from thaw_core.settings import Judge

BULLET = "-"
_JOIN_SLACK_TOKENS = 8
"""Joined texts can have a few more tokens than their parts."""


@dataclass(frozen=True)
class Question:
    """A history of titles, oldest first, and the options to score after it. It holds no ids."""

    history: Sequence[str]
    options: Sequence[tuple[str, ...]]
    """Each is one title for `lift`, or the titles A and B for `choice`."""


@dataclass(frozen=True)
class PromptBuilder:
    """Fill the judge's templates, truncating titles and histories to fit.

    How much of a history is kept depends only on the settings, never on the options. So a response
    does not depend on which other options were asked with it.
    """

    judge: Judge
    backend: LLMBackend

    def lift_prompt(self, question: Question) -> Prompt:
        """Return the history as a bulleted list, with each option as a possible next line."""
        template = self.judge.lift_template + BULLET
        history = self._format_history(question.history, template, 1, lambda _: BULLET)
        continuations = [" " + self._format_title(title) for (title,) in question.options]
        return Prompt(self._fill(template, history), continuations)

    def choice_messages(self, question: Question) -> list[str]:
        """Return the A/B question of Wang et al. (2024) for each option."""
        template = self.judge.choice_template
        history = self._format_history(question.history, template, 2, lambda n: f"{n}.")
        return [
            self._fill(template, history, self._format_title(a), self._format_title(b))
            for a, b in question.options
        ]

    def _fill(self, template: str, history: str = "", a: str = "", b: str = "") -> str:
        text = template.format(
            noun=self.judge.noun, verb=self.judge.verb, history=history, a=a, b=b
        )
        return text[:1].upper() + text[1:] if template.startswith("{noun}") else text

    def _format_title(self, title: str) -> str:
        """Truncate a title and put it on one line, so that it cannot imitate other lines."""
        return self.backend.truncate(" " + " ".join(title.split()), self.judge.title_tokens)[1:]

    def _format_history(
        self, titles: Sequence[str], template: str, option_count: int, bullet: Callable[[int], str]
    ) -> str:
        """Return a line for each of the latest titles that fit, oldest first."""
        budget = (
            self.backend.max_prompt_tokens
            - self.backend.count_tokens(self._fill(template))
            - _JOIN_SLACK_TOKENS
        )
        budget -= option_count * self.judge.title_tokens
        kept: list[str] = []
        for title in map(self._format_title, reversed(titles)):
            budget -= self.backend.count_tokens(f"{bullet(len(kept) + 1)} {title}\n")
            if budget < 0:
                break
            kept.append(title)
        if budget < 0 and not kept:
            raise InputError(
                f"A prompt of {self.backend.max_prompt_tokens} tokens has no room for a history: "
                "raise judge.prompt_tokens, or lower judge.title_tokens or shorten the template."
            )
        return "".join(f"{bullet(n)} {title}\n" for n, title in enumerate(kept[::-1], start=1))
