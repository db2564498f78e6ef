import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from thaw_core.data.strings import Strings


@given(st.lists(st.text(max_size=4), unique=True, max_size=12), st.text(max_size=2))
def test_each_text_is_found_at_its_position_and_no_other_is(texts, other):
    chunks = pa.chunked_array([pa.array(["before", *texts[:3]])[1:], texts[3:]], pa.string())
    for strings in (Strings.of(texts), Strings.of(chunks)):
        assert [strings[n] for n in range(len(strings))] == strings.to_arrow().to_pylist() == texts
        assert list(map(strings.find, texts)) == list(range(len(texts)))
        assert (strings.find(other) >= 0) == (other in texts)
        assert strings.find("\ud800") == -1
