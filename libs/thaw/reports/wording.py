"""What the terminal and the report both say of an agreement."""

from thaw_core.similarity.votes import PEOPLE


def whose(labelled_by: str) -> str:
    if labelled_by == PEOPLE:
        return "people's choices"
    return f"choices that are not people's (labelled by {labelled_by})"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def baseline_of(best_first: list[str]) -> str:
    return "tfidf" if "tfidf" in best_first else best_first[0]
