import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from thaw_core.data.ragged import Ragged

ROWS = st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=2, max_size=8)


def as_lists(ragged):
    return [ragged[row].tolist() for row in range(len(ragged))]


@given(ROWS, st.data())
def test_it_behaves_as_a_list_of_lists(rows, data):
    ragged, rows = Ragged.from_arrow(pa.array(rows, pa.list_(pa.int32())).slice(1)), rows[1:]
    picks = data.draw(st.lists(st.integers(0, len(rows) - 1)))
    assert as_lists(ragged.take(np.array(picks, int))) == [rows[n] for n in picks]
    assert as_lists(ragged.where(ragged.values > 4)) == [[v for v in r if v > 4] for r in rows]
    assert ragged.positions.tolist() == [n for row in rows for n in range(len(row))]
