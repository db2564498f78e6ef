"""Likelihood lift: how much likelier a title becomes after a list of the user's purchases."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from scipy.special import expit

from thaw_core.judges.language_model import LanguageModel
from thaw_core.judges.prompts import TITLE_TOKENS, history_tokens, title_tokens

HEADING = "Products that one customer purchased, in order:\n"
BULLET = "-"
TEMPERATURE = 4.0
"""Lifts are sums over a title's tokens, and differ by several nats even between poor guesses."""


def log_likelihoods(
    model: LanguageModel, history: Sequence[str], candidates: Sequence[str]
) -> list[float]:
    """log P(title | history) for each candidate. With no history, it is the title's baseline."""
    heading, bullet = model.start() + model.text(HEADING), model.text(BULLET)
    room = model.context - len(heading) - len(bullet) - TITLE_TOKENS
    prompt = heading + history_tokens(model, history, lambda _: BULLET, room) + bullet
    return model.log_likelihoods(prompt, [title_tokens(model, title) for title in candidates])


def preferences(
    model: LanguageModel,
    history: Sequence[str],
    candidates: Sequence[str],
    baselines: Mapping[str, float],
) -> list[float]:
    """P(A beats B) for each of `combinations(candidates, 2)`."""
    scores = log_likelihoods(model, history, candidates)
    lifts = [score - baselines[title] for title, score in zip(candidates, scores, strict=True)]
    return [float(expit((a - b) / TEMPERATURE)) for a, b in combinations(lifts, 2)]
