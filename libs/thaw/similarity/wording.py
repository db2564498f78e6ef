"""What the terminal and the report both say of an agreement."""

from thaw_core.similar.votes import PEOPLE


def whose(labelled_by: str) -> str:
    if labelled_by == PEOPLE:
        return "people's choices"
    return f"choices that are not people's (labelled by {labelled_by})"


def baseline_of(best_first: list[str]) -> str:
    return "tfidf" if "tfidf" in best_first else best_first[0]
