"""The runs that can be named in the `runs` setting."""

from dataclasses import dataclass
from typing import Literal

BACKBONES = ("sasrec", "neumf")
"""The torch networks. Each is the `name` of a class in `thaw_core.models`."""
BASELINES = ("popular", "trending", "newest", "repeat", "item-knn")
"""The lists that a shop could make itself. Their signals are in `thaw_core.nightly.recipes`."""
NO_LLM = "default-no-llm"
"""`default` at a preference weight of 0."""


@dataclass(frozen=True)
class Run:
    model: str
    """One of BASELINES, `text-history`, or a backbone."""
    items: Literal["id", "words", "text"] | None = None
    """What a backbone knows of an item: its id, its bag of words, or its text vector."""
    labels: Literal["soft", "hard", "shuffled"] | None = None
    """How the judge's preferences are used, if they are."""
    blended: bool = False
    """Whether similarity and popularity are blended in, and cold exposure is controlled."""

    @property
    def is_trained(self) -> bool:
        return self.model not in (*BASELINES, "text-history")

    @property
    def is_baseline(self) -> bool:
        return self.model in BASELINES

    @property
    def is_nightly(self) -> bool:
        """Whether its scores change with each refresh."""
        return self.is_baseline or self.blended

    @property
    def has_frozen_vectors(self) -> bool:
        """If not, its frozen lists are those of a replay that never refreshes."""
        return not self.is_baseline or self.model == "popular"

    @property
    def is_servable(self) -> bool:
        """NeuMF knows users by id, and not by their history."""
        return self.model != "neumf"

    @property
    def dropout(self) -> float:
        """SASRec on free item vectors overfits soonest."""
        return 0.5 if (self.model, self.items) == ("sasrec", "id") else 0.3

    @property
    def needs_text_vectors(self) -> bool:
        return self.model == "text-history" or self.items == "text"


RUNS = {
    **{name: Run(name) for name in BASELINES},
    "text-history": Run("text-history"),
    **{
        name: run
        for backbone in BACKBONES
        for name, run in {
            f"{backbone}-id": Run(backbone, "id"),
            f"{backbone}-content": Run(backbone, "words"),
            f"{backbone}-aug": Run(backbone, "id", "hard"),
            f"{backbone}-shuffled": Run(backbone, "id", "shuffled"),
        }.items()
    },
    NO_LLM: Run("sasrec", "text", blended=True),
    "default": Run("sasrec", "text", "soft", blended=True),
}
