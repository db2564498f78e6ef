"""Prefix trees hold every sequence whole, and keep the sequences apart."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from thaw_core.llm.backends.packing import batches, pack

RUNS = st.tuples(st.integers(0, 2), st.sampled_from([1, 3, 70]))
SEQUENCES = st.lists(RUNS, min_size=1, max_size=4).map(
    lambda runs: [token for token, count in runs for _ in range(count)]
)


@given(st.lists(SEQUENCES, max_size=12))
def test_each_token_sees_its_own_sequence_so_far_and_nothing_else(sequences):
    trees = pack(dict(enumerate(sequences)))
    assert sorted(number for tree in trees for number in tree.paths) == [*range(len(sequences))]
    for tree in trees:
        visible, tokens = tree.visibility(len(tree) + 2), np.array(tree.tokens)
        for number, path in tree.paths.items():
            assert [tree.positions[place] for place in path] == [*range(len(path))]
            for length, place in enumerate(path, start=1):
                assert tokens[np.flatnonzero(visible[place])].tolist() == sequences[number][:length]
    batched = [*batches(trees, 300)]
    assert sum(map(len, batched)) == len(trees)
    assert all(len(batch) == 1 or len(batch) * max(map(len, batch)) <= 300 for batch in batched)


def test_a_users_history_is_read_once_for_all_their_queries_and_candidates():
    history, other = [*range(150)], [*range(1000, 1200)]
    queries = [[*history[:60], -1], other, [*history, -2, -3], [*history, -4]]
    assert [len(tree) for tree in pack(dict(enumerate(queries)))] == [150 + 4, 200]
