"""Questions as the text that an engine is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from thaw_core.errors import InputError
from thaw_core.llm.backends.base import LLMBackend, Prompt
from thaw_core.settings import Judge

BULLET = "-"
_SLACK = 8
"""Texts that are joined may have a few more tokens than they had apart."""


@dataclass(frozen=True)
class Question:
    """One history's titles, oldest first, and what is asked after it. It holds no id."""

    history: Sequence[str]
    options: Sequence[tuple[str, ...]]
    """Each is one title for `lift`, or the titles A and B for `choice`."""


@dataclass(frozen=True)
class PromptBuilder:
    """What is left of a history depends on the settings alone, never on the options."""

    judge: Judge
    engine: LLMBackend

    def continuations(self, question: Question) -> Prompt:
        """The history as a list, and each option as its next line."""
        template = self.judge.lift_template + BULLET
        history = self._history(question.history, template, 1, lambda _: BULLET)
        endings = [" " + self._title(title) for (title,) in question.options]
        return Prompt(self._filled(template, history), endings)

    def messages(self, question: Question) -> list[str]:
        """The A/B question of Wang et al. (2024), for each option."""
        template = self.judge.choice_template
        history = self._history(question.history, template, 2, lambda n: f"{n}.")
        return [
            self._filled(template, history, self._title(a), self._title(b))
            for a, b in question.options
        ]

    def _filled(self, template: str, history: str = "", a: str = "", b: str = "") -> str:
        text = template.format(
            noun=self.judge.noun, verb=self.judge.verb, history=history, a=a, b=b
        )
        return text[:1].upper() + text[1:] if template.startswith("{noun}") else text

    def _title(self, title: str) -> str:
        """On one line, so that it cannot pose as another line of the prompt."""
        return self.engine.cut(" " + " ".join(title.split()), self.judge.title_tokens)[1:]

    def _history(
        self, titles: Sequence[str], template: str, options: int, bullet: Callable[[int], str]
    ) -> str:
        """A line for each of the latest titles that fit."""
        room = self.engine.context - self.engine.count(self._filled(template)) - _SLACK
        room -= options * self.judge.title_tokens
        kept: list[str] = []
        for title in map(self._title, reversed(titles)):
            room -= self.engine.count(f"{bullet(len(kept) + 1)} {title}\n")
            if room < 0:
                break
            kept.append(title)
        if room < 0 and not kept:
            raise InputError(
                f"A prompt of {self.engine.context} tokens has no room for a history: raise "
                "judge.prompt_tokens, or lower judge.title_tokens or shorten the template."
            )
        return "".join(f"{bullet(n)} {title}\n" for n, title in enumerate(kept[::-1], start=1))
