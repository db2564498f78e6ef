"""Pack token sequences into prefix trees, so that a model reads what they share only once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq

import numpy as np
from numpy.typing import NDArray

MIN_BRANCH_TOKENS, BRANCH_TOKENS_PER_SHARED = 128, 4
"""A sequence joins a tree while the tree's other tokens are at most the larger of these.

Attention is quadratic in a tree's size, so it is worth growing only to save a long prefix.
"""


@dataclass
class PrefixTree:
    """Sequences as one row of tokens, in which each token sees only its ancestors."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    """Each token's position in its sequences."""
    paths: dict[int, list[int]] = field(default_factory=dict)
    """By a sequence's number, where each of its tokens is in `tokens`."""

    def __len__(self) -> int:
        return len(self.tokens)

    def visibility(self, size: int) -> NDArray[np.bool_]:
        """The [size, size] attention mask. A token of padding sees only itself."""
        visible = np.eye(size, dtype=bool)
        for path in self.paths.values():
            visible[np.ix_(path, path)] = True
        return np.tril(visible)


def pack(sequences: dict[int, list[int]]) -> list[PrefixTree]:
    """Put numbered sequences into trees. In sorted order, each shares most with the one before."""
    trees: list[PrefixTree] = []
    previous: list[int] = []
    path: list[int] = []
    for number, sequence in sorted(sequences.items(), key=lambda item: item[1]):
        shared = sum(takewhile(bool, map(eq, previous, sequence)))
        room = max(MIN_BRANCH_TOKENS, BRANCH_TOKENS_PER_SHARED * shared)
        if not trees or len(trees[-1]) - shared > room:
            trees.append(PrefixTree())
            shared = 0
        tree, previous = trees[-1], sequence
        path = [*path[:shared], *range(len(tree), len(tree) + len(sequence) - shared)]
        tree.tokens += sequence[shared:]
        tree.positions += range(shared, len(sequence))
        tree.paths[number] = path
    return trees


def batches(trees: Sequence[PrefixTree], tokens: int) -> Iterator[list[PrefixTree]]:
    """Group trees of like size, longest first, with at most this many tokens after padding."""
    waiting = sorted(trees, key=len, reverse=True)
    while waiting:
        count = max(1, tokens // len(waiting[0]))
        yield waiting[:count]
        del waiting[:count]
