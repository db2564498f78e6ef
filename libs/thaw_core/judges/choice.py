"""The A/B question of Wang et al. (2024), asked in both orders."""

from collections.abc import Sequence
from itertools import combinations

from scipy.special import expit

from thaw_core.judges.language_model import LanguageModel, Tokens
from thaw_core.judges.prompts import history_tokens, title_tokens

HEADING = "A user purchased these products, in this order:\n"
QUESTION = "Which product would the user rather purchase next?\n"
INSTRUCTION = "\nAnswer with the letter A or B alone."


def prompt(
    model: LanguageModel, history: Sequence[str], a: str, b: str
) -> tuple[Tokens, list[Tokens]]:
    """What both orders share, and the two endings: `a` first, then `b` first."""
    before, after = model.chat_frame()
    endings = [
        [
            *model.text("A:"),
            *title_tokens(model, first),
            *model.text("\nB:"),
            *title_tokens(model, second),
            *model.text(INSTRUCTION),
            *after,
        ]
        for first, second in ((a, b), (b, a))
    ]
    heading, question = before + model.text(HEADING), model.text(QUESTION)
    room = model.context - len(heading) - len(question) - len(endings[0])
    return heading + history_tokens(model, history, lambda n: f"{n}.", room) + question, endings


def preferences(
    model: LanguageModel, history: Sequence[str], candidates: Sequence[str]
) -> list[float]:
    """P(A beats B) for each of `combinations(candidates, 2)`.

    The log-odds of the two orders are averaged, which cancels a model's liking for one letter.
    """
    letters = [model.text(letter)[0] for letter in "AB"]
    answers = []
    for a, b in combinations(candidates, 2):
        forward, backward = model.next_token(*prompt(model, history, a, b), letters)
        answers.append(float(expit((forward[0] - forward[1] + backward[1] - backward[0]) / 2)))
    return answers
