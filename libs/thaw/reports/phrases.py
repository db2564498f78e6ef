"""Phrases about agreement that the terminal and the report share."""

from thaw_core.similarity.votes import PEOPLE


def whose(labelled_by: str) -> str:
    """Describe whose choices the judgments are, given their `labelled_by`."""
    if labelled_by == PEOPLE:
        return "people's choices"
    return f"choices that are not people's (labelled by {labelled_by})"


def counted(number: int, noun: str) -> str:
    """Format a number with its noun, as in "1 task" or "1,200 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def join_names(names: list[str]) -> str:
    """Join names as in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def baseline_of(best_first: list[str]) -> str:
    """Return the method that the others are compared with: `tfidf`, or else the best."""
    return "tfidf" if "tfidf" in best_first else best_first[0]
