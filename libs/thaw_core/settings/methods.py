"""The methods that `similar.method` and `methods` can name."""

from typing import Literal

Method = Literal[
    "random",
    "tfidf",
    "bm25",
    "bert",
    "bert-layernorm",
    "bert-mean",
    "ct",
    "varct",
    "sentence",
    "default",
    "feedback",
]
Exploration = Literal["greedy", "epsilon", "noise", "thompson"]
"""Of exploring."""

TUNED = ("ct", "varct")
VECTORS = {
    **dict.fromkeys(["bert", "bert-layernorm", "bert-mean"], "untuned"),
    **{name: name for name in TUNED},
    **dict.fromkeys(["sentence", "default", "feedback"], "text_vectors"),
}
"""The input table of each method that needs more than the items' words."""
