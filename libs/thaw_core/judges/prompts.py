"""Titles as tokens, within the model's context."""

from collections.abc import Callable, Sequence

from thaw_core.judges.language_model import LanguageModel, Tokens

TITLE_TOKENS = 40


def title_tokens(model: LanguageModel, title: str) -> Tokens:
    """A title on one line, so that it cannot pose as another line of the prompt."""
    return model.text(" " + " ".join(title.split()))[:TITLE_TOKENS]


def history_tokens(
    model: LanguageModel, titles: Sequence[str], bullet: Callable[[int], str], room: int
) -> Tokens:
    """A line for each title. The oldest titles go until the list fits in `room` tokens."""
    lines = [title_tokens(model, title) + model.text("\n") for title in titles]
    for first in range(len(lines)):
        numbered = enumerate(lines[first:], start=1)
        tokens = [token for n, line in numbered for token in model.text(bullet(n)) + line]
        if len(tokens) <= room:
            return tokens
    return []
