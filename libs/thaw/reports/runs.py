"""Each run in a sentence, for a reader who has not seen the docs."""

from thaw_core.settings.runs import RUNS

_DEFAULT = (
    "It matches an item's text to the user's purchases, learns each night from the item's sales "
    "and buyers, and keeps some slots for trying new items."
)
_DESCRIPTIONS = {
    "popular": "The items that have sold most, ever.",
    "trending": "The items that have sold most lately.",
    "newest": "The items that launched last.",
    "repeat": "What the user has bought most, then what is trending.",
    "item-knn": "What people who bought the user's items also bought.",
    "text-history": "The items whose text is most like that of the user's purchases.",
    "default-no-llm": f"thaw's own list, trained without the LLM. {_DEFAULT}",
    "default": f"thaw's own list. {_DEFAULT}",
}
_VARIANTS = {
    "id": "It knows items by id, so it knows nothing of new ones.",
    "content": "It knows items by their words.",
    "aug": "It also learns which new items an LLM thinks that users would prefer.",
    "shuffled": "A control: it learns from the LLM's answers with their labels shuffled.",
}


def describe(run: str) -> str:
    if run in _DESCRIPTIONS:
        return _DESCRIPTIONS[run]
    variant = _VARIANTS.get(run.rpartition("-")[2], "")
    return f"A {RUNS[run].model} model that is trained once. {variant}".strip()
